local PRODUCTS = { "Nuts & bolts", "Washer", "Pipe <20 mm>", "Hinge", "Wood screw", "Bracket", "Glue" }
local ENTITIES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;" }

local function escape(text: string): string
	return (string.gsub(text, "[&<>]", ENTITIES))
end

local function price(cents: number): string
	return string.format("%d.%02d", cents // 100, cents % 100)
end

return function(rows: number): string
	local page = { "<table>\n" }
	for row = 0, rows - 1 do
		table.insert(page, if row % 2 == 0 then '<tr class="even">' else "<tr>")
		table.insert(page, `<td>{row}</td><td>{escape(PRODUCTS[row % #PRODUCTS + 1])}</td>`)
		table.insert(page, `<td>{price(row * 37 % 100_000)}</td></tr>\n`)
	end
	table.insert(page, "</table>\n")
	return table.concat(page)
end
