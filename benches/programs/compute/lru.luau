type Slot = { key: number, value: number, newer: Slot, older: Slot }
type Cache = { room: number, places: { [number]: Slot }, ring: Slot }

local function newCache(capacity: number): Cache
	local ring: any = { key = 0, value = 0 }
	ring.newer, ring.older = ring, ring
	return { room = capacity, places = {}, ring = ring }
end

local function unlink(slot: Slot)
	slot.newer.older = slot.older
	slot.older.newer = slot.newer
end

local function linkAsNewest(ring: Slot, slot: Slot)
	local newest = ring.older
	slot.older, slot.newer = newest, ring
	newest.newer, ring.older = slot, slot
end

local function get(cache: Cache, key: number): number?
	local slot = cache.places[key]
	if not slot then
		return nil
	end
	unlink(slot)
	linkAsNewest(cache.ring, slot)
	return slot.value
end

local function add(cache: Cache, key: number, value: number)
	local slot
	if cache.room > 0 then
		cache.room -= 1
		slot = { key = key, value = value, newer = cache.ring, older = cache.ring }
	else
		slot = cache.ring.newer
		unlink(slot)
		cache.places[slot.key] = nil
		slot.key, slot.value = key, value
	end
	cache.places[key] = slot
	linkAsNewest(cache.ring, slot)
end

-- The capacity is no power of two: a full table of that size would be rehashed at every eviction.
return function(lookups: number): string
	local cache = newCache(5000)
	local seed, hits, sum = 1, 0, 0
	for i = 0, lookups - 1 do
		seed = seed * 48271 % 2147483647
		local key = seed // 4 % (if seed % 4 == 0 then 100_000 else 3000) * 7919
		local value = get(cache, key)
		if value then
			hits += 1
			sum += value
		else
			add(cache, key, i)
		end
	end
	return `{hits} {sum}`
end
