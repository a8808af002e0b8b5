local function element(i: number, j: number): number
	return 1 / ((i + j) * (i + j + 1) / 2 + i + 1)
end

-- A flag in place of a function argument, which Luau would not inline.
local function times(v: { number }, transposed: boolean): { number }
	local product = table.create(#v, 0)
	for i = 0, #v - 1 do
		local sum = 0
		for j = 0, #v - 1 do
			sum += (if transposed then element(j, i) else element(i, j)) * v[j + 1]
		end
		product[i + 1] = sum
	end
	return product
end

local function timesBoth(v: { number }): { number }
	return times(times(v, false), true)
end

return function(n: number): string
	local u = table.create(n, 1)
	local v = u
	for _ = 1, 10 do
		v = timesBoth(u)
		u = timesBoth(v)
	end
	local uv, vv = 0, 0
	for i = 1, n do
		uv += u[i] * v[i]
		vv += v[i] * v[i]
	end
	return string.format("%.9f", math.sqrt(uv / vv))
end
