local ENTITIES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;" }

local function escape(text: string): string
	return (string.gsub(text, '[&<>"]', ENTITIES))
end

local function trim(text: string): string
	return string.match(text, "^%s*(.-)%s*$")
end

local function isSafeLink(target: string): boolean
	return not string.find(target, ":") or string.find(target, "^https://") or string.find(target, "^mailto:")
end

local inline

local function span(text: string): (string?, string?)
	local inner, rest = string.match(text, "^`(.-)`(.*)")
	if inner then
		return `<code>{escape(inner)}</code>`, rest
	end
	if string.find(text, "^%*%*") then
		inner, rest = string.match(text, "^%*%*(.-)%*%*(.*)")
		return inner and `<strong>{inline(inner)}</strong>`, rest
	end
	inner, rest = string.match(text, "^%*(.-)%*(.*)")
	if inner then
		return `<em>{inline(inner)}</em>`, rest
	end
	local label, target, after = string.match(text, "^%[(.-)%]%((.-)%)(.*)")
	if not label then
		return nil, nil
	end
	return if isSafeLink(target) then `<a href="{escape(target)}">{inline(label)}</a>` else inline(label), after
end

function inline(rest: string): string
	local html = ""
	local at = string.find(rest, "[`*[]")
	while at do
		local rendered, after = span(string.sub(rest, at))
		if rendered then
			html ..= escape(string.sub(rest, 1, at - 1)) .. rendered
			rest, at = after, 0
		end
		at = string.find(rest, "[`*[]", at + 1)
	end
	return html .. escape(rest)
end

local function item(line: string, numbered: boolean): string?
	return string.match(line, if numbered then "^%d+%. (.*)" else "^%- (.*)")
end

local function cells(line: string): { string }?
	local inner = string.match(line, "^|(.*)|$")
	if not inner then
		return nil
	end
	local row = string.split(inner, "|")
	for i, cell in row do
		row[i] = trim(cell)
	end
	return row
end

local function parse(text: string): { any }
	local lines, blocks, at = string.split(text, "\n"), {}, 1
	local function gather(read: (string) -> any): { any }
		local found = {}
		while at <= #lines do
			local value = read(lines[at])
			if not value then
				break
			end
			table.insert(found, value)
			at += 1
		end
		return found
	end
	while at <= #lines do
		local line = lines[at]
		local marks, title = string.match(line, "^(#+) (.*)")
		if trim(line) == "" then
			at += 1
		elseif marks and #marks <= 6 then
			table.insert(blocks, { kind = "heading", level = #marks, title = trim(title) })
			at += 1
		elseif line == "---" then
			table.insert(blocks, { kind = "rule" })
			at += 1
		elseif string.find(line, "^```") then
			at += 1
			local code = gather(function(next)
				return next ~= "```" and next
			end)
			table.insert(blocks, { kind = "code", language = string.sub(line, 4), code = table.concat(code, "\n") })
			at += 1
		elseif string.find(line, "^> ") then
			local prose = gather(function(next)
				return string.match(next, "^> (.*)")
			end)
			table.insert(blocks, { kind = "prose", tag = "blockquote", prose = table.concat(prose, " ") })
		elseif item(line, false) or item(line, true) then
			local numbered = not item(line, false)
			local items = gather(function(next)
				return item(next, numbered)
			end)
			table.insert(blocks, { kind = "items", numbered = numbered, items = items })
		elseif cells(line) then
			table.insert(blocks, { kind = "table", rows = gather(cells) })
		else
			local prose = gather(function(next)
				return trim(next) ~= "" and trim(next)
			end)
			table.insert(blocks, { kind = "prose", tag = "p", prose = table.concat(prose, " ") })
		end
	end
	return blocks
end

local function anchor(title: string, used: { [string]: number }): string
	local name = ""
	for word in string.gmatch(string.lower(title), "%S+") do
		local start = string.match(word, "^%w+")
		if start and #name < 40 then
			name ..= if name == "" then start else "-" .. start
		end
	end
	used[name] = (used[name] or 0) + 1
	return if used[name] == 1 then name else `{name}-{used[name]}`
end

local function wrap(tag: string, html: string): string
	return `<{tag}>{html}</{tag}>`
end

local function wrapEach(tag: string, texts: { string }): string
	local html = ""
	for _, text in texts do
		html ..= wrap(tag, inline(text))
	end
	return html
end

local function grid(rows: { { string } }): string
	local html = ""
	for _, row in rows do
		if not string.find(row[1], "^%-%-") then
			html ..= wrap("tr", wrapEach(if html == "" then "th" else "td", row))
		end
	end
	return wrap("table", html)
end

local function codeBlock(language: string, code: string): string
	if language == "" then
		return wrap("pre", wrap("code", escape(code)))
	end
	return wrap("pre", `<code class="language-{escape(language)}">{escape(code)}</code>`)
end

return function(text: string): string
	local used, contents, body = {}, "", {}
	for i, block in parse(text) do
		if block.kind == "heading" then
			local name = anchor(block.title, used)
			if block.level <= 2 then
				contents ..= wrap("li", `<a href="#{name}">{inline(block.title)}</a>`)
			end
			body[i] = `<h{block.level} id="{name}">{inline(block.title)}</h{block.level}>`
		elseif block.kind == "prose" then
			body[i] = wrap(block.tag, inline(block.prose))
		elseif block.kind == "code" then
			body[i] = codeBlock(block.language, block.code)
		elseif block.kind == "items" then
			body[i] = wrap(if block.numbered then "ol" else "ul", wrapEach("li", block.items))
		else
			body[i] = if block.kind == "table" then grid(block.rows) else "<hr>"
		end
	end
	local _, words = string.gsub(text, "%S+", "")
	return `{wrap("nav", wrap("ul", contents))}\n<p>{math.ceil(words / 200)} min read</p>\n{table.concat(body, "\n")}\n`
end
