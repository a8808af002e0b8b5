local function countFlips(pile: { number }): number
	local flips = 0
	while pile[1] ~= 1 do
		local low, high = 1, pile[1]
		while low < high do
			pile[low], pile[high] = pile[high], pile[low]
			low += 1
			high -= 1
		end
		flips += 1
	end
	return flips
end

local function advance(order: { number }, turns: { number }): boolean
	for i = 2, #order do
		local first = order[1]
		for j = 1, i - 1 do
			order[j] = order[j + 1]
		end
		order[i] = first
		turns[i] += 1
		if turns[i] < i then
			return true
		end
		turns[i] = 0
	end
	return false
end

return function(n: number): string
	local order, turns, pile = table.create(n, 0), table.create(n, 0), table.create(n, 0)
	for i = 1, n do
		order[i] = i
	end
	local checksum, most, sign = 0, 0, 1
	repeat
		for i = 1, n do
			pile[i] = order[i]
		end
		local flips = countFlips(pile)
		checksum += sign * flips
		most = math.max(most, flips)
		sign = -sign
	until not advance(order, turns)
	return `{checksum} {most}`
end
