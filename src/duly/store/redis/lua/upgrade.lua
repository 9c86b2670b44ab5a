-- Builds the indexes that format 1 lacks: PRUNABLE at once, and the tasks' sets a few thousand jobs at each pruning.

if fresh and format == '1' then
  for _, lane in ipairs(call('ZRANGE', LANES, '[c', '(e', 'BYLEX')) do
    schedule_pruning(lane)
  end
end

local cursor = fresh and (format == '1' and '0' or prune > 0 and call('HGET', META, 'indexed up to'))
if cursor then
  local left, room = 4 * 2 ^ 20, {}
  repeat
    local found
    cursor, found = unpack(call('HSCAN', JOBS, cursor, 'COUNT', '100'))
    for i = 1, #found, 2 do
      local key = TASK .. string.match(found[i + 1], '\31(%Z*)', 9)
      room[key] = room[key] or $rare - call('SCARD', key)
      if room[key] > 0 then
        room[key] = room[key] - call('SADD', key, found[i])
      end
      left = left - 500 - #found[i + 1]
    end
  until cursor == '0' or left <= 0
  if cursor == '0' then
    call('HDEL', META, 'indexed up to')
  else
    call('HSET', META, 'indexed up to', cursor)
  end
end
