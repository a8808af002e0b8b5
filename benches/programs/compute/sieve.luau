return function(limit: number): string
	local composite = table.create(limit, false)
	local count = 0
	for i = 2, limit do
		if not composite[i] then
			count += 1
			for multiple = i * i, limit, i do
				composite[multiple] = true
			end
		end
	end
	return tostring(count)
end
