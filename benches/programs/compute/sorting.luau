type Player = { id: number, name: string, level: number, score: number }

local NAMES = { "ash", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple", "oak", "pine", "yew" }

local function checksum(players: { Player }): number
	local sum = 0
	for _, player in players do
		sum = (sum * 31 + player.id) % 1_000_000_007
	end
	return sum
end

return function(count: number): string
	local players = {}
	local seed = 1
	for id = 0, count - 1 do
		seed = seed * 48271 % 2147483647
		table.insert(players, { id = id, name = NAMES[seed % #NAMES + 1], level = seed % 60, score = seed // 60 % 100_000 })
	end
	-- Luau's sort is not stable, so the id breaks ties.
	table.sort(players, function(a: Player, b: Player): boolean
		if a.level ~= b.level then
			return a.level < b.level
		end
		return if a.score ~= b.score then a.score > b.score else a.id < b.id
	end)
	local byRank = checksum(players)
	table.sort(players, function(a: Player, b: Player): boolean
		return if a.name ~= b.name then a.name < b.name else a.id < b.id
	end)
	return `{byRank} {checksum(players)}`
end
