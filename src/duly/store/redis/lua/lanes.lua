-- A job's row:    stamp(8) lane \0 group \0 tags \0 size of body(4) due(8) rank(8) notes
-- where lane is "state:place", group is "queue \31 task" and tags is "label \31 tenant".
--
-- A lane's members are order(8) .. id, all with one score, so they sort by their bytes. A running lane is a plain set:
-- each job passes through one, and a small sorted set costs microseconds a member. LANES names those that have jobs.
-- PRUNABLE names the finished ones, each scored by an instant no later than its earliest `due`.

local function is_running(lane)
  return sub(lane, 1, 8) == 'running:'
end

local function is_finished(lane)
  local initial = sub(lane, 1, 1)
  return initial == 'd' or initial == 'c' -- done, dead or cancelled
end

local function schedule_pruning(lane)
  local first = call('ZRANGE', LANE .. lane, '0', '0')[1]
  if first then
    call('ZADD', PRUNABLE, (decode('>i8', first)), lane)
  else
    call('ZREM', PRUNABLE, lane)
  end
end

local function join_lane(lane, members)
  if is_running(lane) then
    write_many('SADD', LANE .. lane, members)
  else
    local scored = { nil, nil }
    for i = 1, #members do
      scored[2 * i - 1], scored[2 * i] = '0', members[i]
    end
    write_many('ZADD', LANE .. lane, scored)
    if is_finished(lane) then
      schedule_pruning(lane)
    end
  end
  call('ZADD', LANES, 'NX', '0', lane)
end

local function unlist_if_empty(lane)
  local empty = call('EXISTS', LANE .. lane) == 0
  if empty then
    call('ZREM', LANES, lane)
    if is_finished(lane) then
      call('ZREM', PRUNABLE, lane)
    end
  end
  return empty
end

-- Keyed by "state:group".
local count_changes = {}

local function count(field, jobs)
  count_changes[field] = (count_changes[field] or 0) + jobs
end

local function list_under(lists, name)
  local list = lists[name]
  if not list then
    list = { nil, nil }
    lists[name] = list
  end
  return list
end

local function add_tag_members(members, tags, id, score)
  local label, tenant = string.match(tags, '^(.-)\31(.*)$')
  for name, value in pairs({ label = label, tenant = tenant }) do
    if value ~= '' then
      members[#members + 1] = score
      members[#members + 1] = name .. ':' .. value .. '\31' .. id
    end
  end
end
