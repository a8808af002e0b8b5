local function fib(n: number): number
	return if n < 2 then n else fib(n - 1) + fib(n - 2)
end

return function(n: number): string
	return tostring(fib(n))
end
