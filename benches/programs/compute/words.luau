return function(text: string): string
	local counts: { [string]: number } = {}
	for word in string.gmatch(string.lower(text), "%S+") do
		counts[word] = (counts[word] or 0) + 1
	end
	local ranked = {}
	for word, count in counts do
		table.insert(ranked, { word = word, count = count })
	end
	table.sort(ranked, function(a, b)
		return if a.count ~= b.count then a.count > b.count else a.word < b.word
	end)
	local top = {}
	for i = 1, math.min(10, #ranked) do
		top[i] = `{ranked[i].word}={ranked[i].count}`
	end
	return `{#ranked} {table.concat(top, " ")}`
end
