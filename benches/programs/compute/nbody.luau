local SOLAR_MASS = 4 * math.pi * math.pi
local DAYS = 365.24

type Body = { x: number, y: number, z: number, vx: number, vy: number, vz: number, mass: number }

local function body(x: number, y: number, z: number, vx: number, vy: number, vz: number, mass: number): Body
	return { x = x, y = y, z = z, vx = vx * DAYS, vy = vy * DAYS, vz = vz * DAYS, mass = mass * SOLAR_MASS }
end

local function solarSystem(): { Body }
	local bodies = {
		body(0, 0, 0, 0, 0, 0, 1),
		body(4.841431442464721, -1.1603200440274284, -0.10362204447112311,
			0.001660076642744037, 0.007699011184197404, -6.90460016972063e-5, 9.547919384243266e-4),
		body(8.34336671824458, 4.124798564124305, -0.4035234171143214,
			-0.002767425107268624, 0.004998528012349172, 2.3041729757376393e-5, 2.858859806661308e-4),
		body(12.894369562139131, -15.111151401698631, -0.22330757889265573,
			0.002964601375647612, 0.0023784717395948095, -2.9658956854023756e-5, 4.366244043351563e-5),
		body(15.379697114850917, -25.919314609987964, 0.17925877295037118,
			0.0026806777249038932, 0.001628241700382423, -9.515922545197159e-5, 5.1513890204661145e-5),
	}
	local sun = bodies[1]
	for i = 2, #bodies do
		local planet = bodies[i]
		sun.vx -= planet.vx * planet.mass / SOLAR_MASS
		sun.vy -= planet.vy * planet.mass / SOLAR_MASS
		sun.vz -= planet.vz * planet.mass / SOLAR_MASS
	end
	return bodies
end

local function energy(bodies: { Body }): number
	local total = 0
	for i, a in bodies do
		total += 0.5 * a.mass * (a.vx * a.vx + a.vy * a.vy + a.vz * a.vz)
		for j = i + 1, #bodies do
			local b = bodies[j]
			local dx, dy, dz = a.x - b.x, a.y - b.y, a.z - b.z
			total -= a.mass * b.mass / math.sqrt(dx * dx + dy * dy + dz * dz)
		end
	end
	return total
end

local function advance(bodies: { Body }, dt: number)
	for i, a in bodies do
		for j = i + 1, #bodies do
			local b = bodies[j]
			local dx, dy, dz = a.x - b.x, a.y - b.y, a.z - b.z
			local squared = dx * dx + dy * dy + dz * dz
			local magnitude = dt / (squared * math.sqrt(squared))
			local pullA, pullB = a.mass * magnitude, b.mass * magnitude
			a.vx -= dx * pullB
			a.vy -= dy * pullB
			a.vz -= dz * pullB
			b.vx += dx * pullA
			b.vy += dy * pullA
			b.vz += dz * pullA
		end
	end
	for _, a in bodies do
		a.x += dt * a.vx
		a.y += dt * a.vy
		a.z += dt * a.vz
	end
end

return function(steps: number): string
	local bodies = solarSystem()
	local before = energy(bodies)
	for _ = 1, steps do
		advance(bodies, 0.01)
	end
	return string.format("%.9f %.9f", before, energy(bodies))
end
