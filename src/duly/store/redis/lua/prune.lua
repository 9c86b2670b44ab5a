-- Deletes finished jobs that are past their time, and expired records.

local pop_due
if prune > 0 or claim then
  -- Takes up to `limit` due jobs out of a lane that is ordered by `due`. Their rows are loaded whole, so it stops once
  -- they have spent `left` bytes. Returns the ids, the rows and what is left.
  function pop_due(lane, limit, left)
    local ids, rows = call('ZRANGE', LANE .. lane, '-', '(' .. encode('>i8', now + 1), 'BYLEX', 'LIMIT', '0', limit)
    for i = 1, #ids do
      ids[i] = sub(ids[i], 9)
    end
    rows, left = read_within(JOBS, ids, left, string.len)
    for i = #ids, #rows + 1, -1 do
      ids[i] = nil
    end
    if ids[1] then
      call('ZREMRANGEBYRANK', LANE .. lane, '0', #ids - 1)
      unlist_if_empty(lane)
    end
    return ids, rows, left
  end
end

if fresh and prune > 0 then
  local untagged, left = {}, 16 * budget -- these rows do not travel
  while pruned < prune and left > 0 do
    local lane = call('ZRANGE', PRUNABLE, '-inf', now, 'BYSCORE', 'LIMIT', '0', '1')[1]
    if not lane then
      break
    end
    local ids, rows
    ids, rows, left = pop_due(lane, prune - pruned, left)
    schedule_pruning(lane)
    local groups, group_at = {}, 10 + #lane
    for i, row in ipairs(rows) do
      if row then
        local group, tags = decode('ss', row, group_at)
        local of_group = list_under(groups, group)
        of_group[#of_group + 1] = ids[i]
        if tags ~= '\31' then
          add_tag_members(untagged, tags, ids[i])
        end
      end
    end
    for group, of_group in next, groups do
      count(string.match(lane, '^%a+:') .. group, -#of_group)
      write_many('SREM', TASK .. string.match(group, '\31(.*)'), of_group)
    end
    write_many('HDEL', JOBS, ids)
    write_many('HDEL', BODIES, ids)
    pruned = pruned + #ids
  end
  write_many('ZREM', TAGS, untagged)

  local expired = {}
  for _, key in ipairs(call('ZRANGE', EXPIRIES, '-inf', now, 'BYSCORE', 'LIMIT', '0', prune)) do
    expired[key], pruned = false, pruned + 1
  end
  save_records(expired)
end
