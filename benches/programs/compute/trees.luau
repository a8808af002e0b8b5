type Tree = false | { Tree }

local function build(depth: number): Tree
	return if depth == 0 then false else { build(depth - 1), build(depth - 1) }
end

local function size(tree: Tree): number
	return if tree then 1 + size(tree[1]) + size(tree[2]) else 1
end

return function(deepest: number): string
	local kept = build(deepest)
	local total = 0
	for depth = 4, deepest, 2 do
		for _ = 1, 2 ^ (deepest - depth + 4) do
			total += size(build(depth))
		end
	end
	return `{total} {size(kept)}`
end
