type Request = { method: string, path: string, headers: { [string]: string }, body_size: number }

local METHODS = { "GET", "HEAD", "POST", "PUT", "DELETE" }
local BLOCKED_AGENTS = { "crawler", "spider", "scraper" }

local function decide(request: Request): (number, string)
	if not table.find(METHODS, request.method) then
		return 405, "unknown method"
	end
	local agent = string.lower(request.headers["user-agent"] or "")
	for _, blocked in BLOCKED_AGENTS do
		if string.find(agent, blocked, 1, true) then
			return 403, "blocked agent"
		end
	end
	local authorization = request.headers.authorization
	if not authorization then
		return 401, "no token"
	end
	local token = string.split(string.match(authorization, "^Bearer (.*)") or "", ".")
	if #token ~= 3 then
		return 401, "malformed token"
	end
	local segments = string.split(request.path, "/")
	if #segments < 5 or segments[3] ~= "tenants" or table.find(segments, "..") then
		return 404, "no such route"
	end
	if segments[4] ~= token[1] then
		return 403, "another tenant's data"
	end
	local reads = request.method == "GET" or request.method == "HEAD"
	local scope = segments[5] .. if reads then ":read" else ":write"
	if not table.find(string.split(token[2], ","), scope) then
		return 403, `needs {scope}`
	end
	if not reads then
		if string.sub(request.headers["content-type"] or "", 1, 16) ~= "application/json" then
			return 415, "not JSON"
		end
		if request.body_size > 1_048_576 then
			return 413, "too large"
		end
	end
	return 200, `{token[1]} has {scope}`
end

return {
	add = function(a: number, b: number): number
		return a + b
	end,
	echo = function(text: string): string
		return text
	end,
	decide = decide,
	count_allowed = function(requests: { Request }): number
		local count = 0
		for _, request in requests do
			if decide(request) == 200 then
				count += 1
			end
		end
		return count
	end,
}
