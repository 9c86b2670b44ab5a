-- Steps 1 and 2 of a claim. A lane's entry whose row someone has deleted by hand is dropped, so it blocks nothing.

if fresh and claim then
  local holder, limit, lanes, unless = unpack(claim, 1, 4)

  local function promote()
    local ids, rows = pop_due('scheduled:', $promotions_per_claim, budget)
    local ready, joining = {}, {}
    for i, row in ipairs(rows) do
      if row then
        local group, _, _, rank = decode('ssc12c8', row, 20)
        local lane = 'ready:' .. sub(group, 1, string.find(group, '\31', 1, true) - 1)
        local members, n = list_under(joining, lane), #ready
        members[#members + 1] = rank .. ids[i]
        ready[n + 1], ready[n + 2] = ids[i], claim_stamp .. lane .. sub(row, 19)
        count('scheduled:' .. group, -1)
        count('ready:' .. group, 1)
      end
    end
    write_many('HSET', JOBS, ready)
    promoted = {}
    for lane, members in pairs(joining) do
      join_lane(lane, members)
      promoted[#promoted + 1] = sub(lane, 7)
    end
  end

  local function earliest_scheduled()
    local member = call('ZRANGE', LANE .. 'scheduled:', '0', '0')[1]
    return member and min(decode('>i8', member), NEVER) or NEVER
  end

  -- The lanes that have jobs and are not passed over.
  local function open_lanes()
    local filled, keys, open = {}, {}, {}
    for i, listed in ipairs(read_many('ZMSCORE', LANES, lanes)) do
      if listed then
        filled[#filled + 1], keys[#keys + 1] = lanes[i], unless[i]
      end
    end
    for i, record in ipairs(read_many('HMGET', RECORDS, keys)) do
      if keys[i] == '' or not unless_expired(record) then
        open[#open + 1] = filled[i]
      end
    end
    return open
  end

  local running = 'running:' .. holder
  local head = claim_stamp .. running
  local ids, rows, members, written, taken, left = {}, {}, {}, {}, 0, budget

  local function take(lane, most)
    local heads, head_ids = call('ZRANGE', LANE .. lane, '0', most - 1), {}
    for i = 1, #heads do
      head_ids[i] = sub(heads[i], 9)
    end
    local found, lane_end, groups = nil, 9 + #lane, {}
    local function measure(row)
      local group, _, size, at = decode('>ssI', row, lane_end + 1)
      groups[group] = (groups[group] or 0) + 1
      return #row - at - 15 + size
    end
    found, left = read_within(JOBS, head_ids, left, measure)
    for i = 1, #found do
      local id, row = head_ids[i], found[i]
      if row then
        row, taken = head .. sub(row, lane_end), taken + 1
        ids[taken], rows[taken], members[taken] = id, row, heads[i]
        written[2 * taken - 1], written[2 * taken] = id, row
      end
    end
    if #found > 0 then
      call('ZREMRANGEBYRANK', LANE .. lane, '0', #found - 1)
    end
    for group, jobs in pairs(groups) do
      count(string.match(lane, '^%a+:') .. group, -jobs)
      count('running:' .. group, jobs)
    end
  end

  next_due = earliest_scheduled()
  if next_due <= now then
    promote()
    next_due = earliest_scheduled()
  end

  if limit > 0 then
    local open = open_lanes()
    local share = math.ceil(limit / min(#open, limit))
    for _, lane in ipairs(open) do
      local has_room = taken < limit and left > 0
      if has_room then
        take(lane, min(share, limit - taken))
      end
      if not (has_room and unlist_if_empty(lane)) then
        next_due = min(next_due, now)
      end
    end
  end

  if taken > 0 then
    write_many('HSET', JOBS, written)
    join_lane(running, members)
    claimed = { table.concat(ids, ' '), rows, read_many('HMGET', BODIES, ids) }
  end
end
