-- Luau has no JSON library, so the script brings its own.

local UNESCAPED = { b = "\b", f = "\f", n = "\n", r = "\r", t = "\t" }
local ESCAPED = { ['"'] = '\\"', ["\\"] = "\\\\", ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }
local QUOTE, COMMA, COLON, BRACKET, BRACKET_END, BRACE, BRACE_END, BACKSLASH = 34, 44, 58, 91, 93, 123, 125, 92

local function skip(text: string, at: number): (number, number)
	local byte = string.byte(text, at)
	while byte <= 32 do
		at += 1
		byte = string.byte(text, at)
	end
	return at, byte
end

local function readString(text: string, at: number): (string, number)
	local value, from = "", at + 1
	at = from
	while true do
		local byte = string.byte(text, at)
		if byte == QUOTE then
			return value .. string.sub(text, from, at - 1), at + 1
		elseif byte == BACKSLASH then
			value ..= string.sub(text, from, at - 1)
			local letter = string.sub(text, at + 1, at + 1)
			if letter == "u" then
				value ..= utf8.char(tonumber(string.sub(text, at + 2, at + 5), 16))
				at += 6
			else
				value ..= UNESCAPED[letter] or letter
				at += 2
			end
			from = at
		else
			assert(byte, "the string does not end")
			at += 1
		end
	end
end

local function read(text: string, from: number): (any, number)
	local at, byte = skip(text, from)
	if byte == QUOTE then
		return readString(text, at)
	elseif byte == BRACKET or byte == BRACE then
		local isList, value = byte == BRACKET, {}
		local close = if isList then BRACKET_END else BRACE_END
		at, byte = skip(text, at + 1)
		while byte ~= close do
			local key
			if isList then
				key = #value + 1
			else
				key, at = readString(text, (skip(text, at)))
				at, byte = skip(text, at)
				assert(byte == COLON, "expected a colon")
				at += 1
			end
			value[key], at = read(text, at)
			at, byte = skip(text, at)
			if byte == COMMA then
				at += 1
			else
				assert(byte == close, "expected a comma")
			end
		end
		return value, at + 1
	end
	local word = string.match(text, "^[%w.+-]+", at)
	local value = if word == "true" then true
		elseif word == "false" then false
		elseif word == "null" then nil
		else assert(tonumber(word))
	return value, at + #word
end

local function quote(text: string): string
	return '"' .. string.gsub(text, '[%c"\\]', ESCAPED) .. '"'
end

-- Writing each record by hand keeps the order of its fields, and is quicker than a general encoder.
local function write(order: any): string
	local items, tags = {}, {}
	for i, item in order.items do
		items[i] = `\{"count":{item.count},"price":{item.price},"sku":{quote(item.sku)}}`
	end
	for i, tag in order.tags do
		tags[i] = quote(tag)
	end
	return `\{"customer":{quote(order.customer)},"id":{order.id},"items":[{table.concat(items, ",")}],`
		.. `"paid":{order.paid},"tags":[{table.concat(tags, ",")}]}`
end

return function(text: string): string
	local written = {}
	for i, order in (read(text, 1)) do
		local total = 0
		for _, item in order.items do
			total += item.price * item.count
		end
		if total > 500 and not order.paid then
			table.insert(order.tags, "review")
		end
		written[i] = write(order)
	end
	return `[{table.concat(written, ",")}]`
end
