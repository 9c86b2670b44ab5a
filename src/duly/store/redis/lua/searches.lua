-- Part of reads.lua. A search answers with one string, of spots as reply.py unpacks them.

local function spot(row, id, fits, is_last)
  local _, head_end = string.find(row, '^%Z*%z%Z*%z%Z*%z', 9)
  return encode('>BBI', fits and 1 or 0, is_last and 1 or 0, #row - head_end - 20)
    .. sub(row, head_end + 5, head_end + 20) .. id .. ' ' .. sub(row, 9, string.find(row, '\0', 9, true))
end

-- `following(n)` gives up to n more members, whose ids begin at `id_at`. `pattern` is for a row from its lane on.
local function search(following, id_at, pattern, limit, budget)
  local spots, find, step = {}, string.find, min(limit, 32)
  while budget > 0 and #spots < limit do
    local members, wanted = following(min(step, budget)), {}
    if not members[1] then
      break
    end
    for i = 1, #members do
      wanted[i] = sub(members[i], id_at)
    end
    for i, row in ipairs(read_many('HMGET', JOBS, wanted)) do
      -- A row is copied whole, so large notes spend more.
      budget = budget - (not row and 0 or #row < 8192 and 1 or math.floor(#row / 4096))
      local fits = row and find(row, pattern, 9)
      if fits or budget <= 0 then
        spots[#spots + 1] = spot(row, wanted[i], fits, budget <= 0)
        if budget <= 0 or #spots == limit then
          break
        end
      end
    end
    step = min(step * 2, 256)
  end
  return table.concat(spots)
end

-- Answers as `jobs` does, and then with the spot at which it stopped. Python takes the rows apart faster than Lua can.
-- A row's names, its `head`, are matched only if they differ from those of the row before.
local function scan(following, id_at, pattern, budget, room)
  local ids, rows, count, last = {}, {}, 0, ''
  local find, step, whole, head, head_end, fits = string.find, 4, room, nil, 0, nil
  while last == '' do
    local wanted, before = following(min(step, budget)), room
    if not wanted[1] then
      break
    end
    for i = 1, #wanted do
      wanted[i] = sub(wanted[i], id_at)
    end
    local found = call('HMGET', JOBS, unpack(wanted))
    for i = 1, #found do
      local row = found[i]
      if row then
        if sub(row, 9, head_end) ~= head then
          head_end, fits = select(2, find(row, '^%Z*%z%Z*%z%Z*%z', 9)), find(row, pattern, 9)
          head = sub(row, 9, head_end)
        end
        budget, room = budget - 1, room - (#row - head_end - 20)
        if fits then
          count, room = count + 1, room - decode('>I', row, head_end + 1)
          ids[count], rows[count] = wanted[i], row
        end
        if budget <= 0 or room <= 0 then
          last = spot(row, wanted[i], fits, true)
          break
        end
      end
    end
    step = min(8 * step, 512, math.ceil(step * room / (before - room + 1)))
  end
  left = left - (whole - room)
  return { table.concat(ids, ' '), rows, read_many('HMGET', BODIES, ids), last }
end

-- Each of these returns `following` and `id_at`, for one index.
local walks = {}

function walks.lane(lane, reverse, ...)
  local after = member_at(...)
  local function following(most)
    local members = members_of(lane, after, most, reverse)
    after = members[#members]
    return members
  end
  return following, 9
end

function walks.state(prefix, lane, ...)
  local after = member_at(...)
  local function following(most)
    local members = members_of(lane, after, most)
    for _, later in ipairs(#members < most and range(LANES, '(' .. lane, prefix, most - #members) or {}) do
      lane = later
      for _, member in ipairs(members_of(lane, nil, most - #members)) do
        members[#members + 1] = member
      end
      if #members == most then
        break
      end
    end
    after = members[#members]
    return members
  end
  return following, 9
end

function walks.task(task)
  local ids, given = call('SMEMBERS', TASK .. task), 0
  local function following(most)
    given = given + most
    return { unpack(ids, given - most + 1, min(given, #ids)) }
  end
  return following, 1
end

function walks.tag(start, prefix)
  local function following(most)
    local members = range(TAGS, start, prefix, most)
    start = members[1] and '(' .. members[#members]
    return members
  end
  return following, #prefix + 1
end

function read.search(pattern, limit, budget, walk, ...)
  local following, id_at = walks[walk](...)
  return search(following, id_at, pattern, limit, budget)
end

function read.scan(most_bytes, pattern, _, budget, walk, ...)
  local following, id_at = walks[walk](...)
  return scan(following, id_at, pattern, budget, most_bytes)
end
