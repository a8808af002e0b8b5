-- Luau has no regular expressions; its own patterns can say the same here.
local FAILED = '^([0-9.]+) .*"([A-Z]+) (/api/[^ ?]*)[^"]*" (5[0-9][0-9]) '

return function(log: string): string
	local report = {}
	for _, line in string.split(log, "\n") do
		local address, method, path, status = string.match(line, FAILED)
		if address then
			table.insert(report, `{status} {method} {path} from {address}\n`)
		end
	end
	return table.concat(report)
end
