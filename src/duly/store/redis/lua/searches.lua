-- Part of reads.lua. A search answers with one string, of spots as reply.py unpacks them.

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
        local _, head_end = find(row, '^%Z*%z%Z*%z%Z*%z', 9)
        spots[#spots + 1] = encode('>BBI', fits and 1 or 0, budget <= 0 and 1 or 0, #row - head_end - 20)
          .. sub(row, head_end + 5, head_end + 20) .. wanted[i] .. ' ' .. sub(row, 9, find(row, '\0', 9, true))
        if budget <= 0 or #spots == limit then
          break
        end
      end
    end
    step = min(step * 2, 256)
  end
  return table.concat(spots)
end

function read.search_lane(pattern, limit, budget, lane, reverse, ...)
  local after = member_at(...)
  local function following(most)
    local members = members_of(lane, after, most, reverse)
    after = members[#members]
    return members
  end
  return search(following, 9, pattern, limit, budget)
end

function read.search_state(pattern, limit, budget, prefix, lane, ...)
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
  return search(following, 9, pattern, limit, budget)
end

function read.search_task(pattern, limit, budget, task)
  local ids, given = call('SMEMBERS', TASK .. task), 0
  local function following(most)
    given = given + most
    return { unpack(ids, given - most + 1, min(given, #ids)) }
  end
  return search(following, 1, pattern, limit, budget)
end

function read.search_tag(pattern, limit, budget, start, prefix)
  local function following(most)
    local members = range(TAGS, start, prefix, most)
    start = members[1] and '(' .. members[#members]
    return members
  end
  return search(following, #prefix + 1, pattern, limit, budget)
end
