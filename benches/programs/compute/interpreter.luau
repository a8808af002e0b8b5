local NUMBER, VARIABLE, BINARY, ASSIGN, IF, WHILE, BLOCK = 1, 2, 3, 4, 5, 6, 7
local ADD, MULTIPLY, DIVIDE, REMAINDER, LESS = 1, 2, 3, 4, 5

-- A node is its kind, then its parts.
type Expr = { any }

local function evaluate(expr: Expr, variables: { number }): number
	local kind = expr[1]
	if kind == NUMBER then
		return expr[2]
	elseif kind == VARIABLE then
		return variables[expr[2]]
	elseif kind == BINARY then
		local operator, a, b = expr[2], evaluate(expr[3], variables), evaluate(expr[4], variables)
		return if operator == ADD then a + b
			elseif operator == MULTIPLY then a * b
			elseif operator == DIVIDE then a // b
			elseif operator == REMAINDER then a % b
			elseif a < b then 1
			else 0
	elseif kind == ASSIGN then
		local value = evaluate(expr[3], variables)
		variables[expr[2]] = value
		return value
	elseif kind == IF then
		return evaluate(if evaluate(expr[2], variables) ~= 0 then expr[3] else expr[4], variables)
	elseif kind == WHILE then
		while evaluate(expr[2], variables) ~= 0 do
			evaluate(expr[3], variables)
		end
		return 0
	end
	local last = 0
	for i = 2, #expr do
		last = evaluate(expr[i], variables)
	end
	return last
end

local function increment(slot: number): Expr
	return { ASSIGN, slot, { BINARY, ADD, { VARIABLE, slot }, { NUMBER, 1 } } }
end

return function(limit: number): string
	local start, n, steps = 1, 2, 3
	local next = {
		IF,
		{ BINARY, REMAINDER, { VARIABLE, n }, { NUMBER, 2 } },
		{ BINARY, ADD, { BINARY, MULTIPLY, { VARIABLE, n }, { NUMBER, 3 } }, { NUMBER, 1 } },
		{ BINARY, DIVIDE, { VARIABLE, n }, { NUMBER, 2 } },
	}
	local descend = { WHILE, { BINARY, LESS, { NUMBER, 1 }, { VARIABLE, n } }, { BLOCK, { ASSIGN, n, next }, increment(steps) } }
	local each = { BLOCK, { ASSIGN, n, { VARIABLE, start } }, descend, increment(start) }
	local program = { BLOCK, { WHILE, { BINARY, LESS, { VARIABLE, start }, { NUMBER, limit } }, each }, { VARIABLE, steps } }
	return tostring(evaluate(program, { 0, 0, 0 }))
end
