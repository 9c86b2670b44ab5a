-- Posts (P) and acks (A).
--
-- A keeper's inbox holds the ids(8) of its messages, scored by when they are due. MESSAGES has each body under
-- id .. key. Each kind has a set of its keepers that have messages, scored by when they can next be claimed. HOLDS has
-- until \1 worker \1 kind for each claimed keeper. INBOXES lists key \1 kind for every keeper that has messages.

if fresh and message_writes ~= '' then
  local last_id = tonumber(call('HGET', META, 'messages')) or 0
  local keys, kinds, posted, acked = {}, {}, {}, {}
  local bodies, deleted, released = {}, {}, {}
  local at = 1
  while at <= #message_writes do
    local verb, change, when, data, kind, key, following = decode('>cIc8Ic0ss', message_writes, at)
    at = following
    if not refused[change] then
      if not kinds[key] then
        keys[#keys + 1], kinds[key] = key, kind
      end
      if verb == 'P' then
        last_id = last_id + 1
        local id, scored = encode('>i8', last_id), list_under(posted, key)
        local n, m = #scored, #bodies
        scored[n + 1], scored[n + 2] = decode('>i8', resolve(when)), id
        bodies[m + 1], bodies[m + 2] = id .. key, data
      else
        local ids = list_under(acked, key)
        for first = 1, #data, 8 do
          local id = sub(data, first, first + 7)
          ids[#ids + 1], deleted[#deleted + 1] = id, id .. key
        end
        released[#released + 1] = key
      end
    end
  end

  write_many('HDEL', MESSAGES, deleted)
  write_many('HDEL', HOLDS, released)
  for key, ids in pairs(acked) do
    write_many('ZREM', INBOX .. key, ids)
  end
  if bodies[1] then
    call('HSET', META, 'messages', string.format('%d', last_id))
    write_many('HSET', MESSAGES, bodies)
  end
  for key, scored in pairs(posted) do
    write_many('ZADD', INBOX .. key, scored)
  end

  local waiting, idle, listed, unlisted = {}, {}, {}, {}
  for i, hold in ipairs(read_many('HMGET', HOLDS, keys)) do
    local key, held_until = keys[i], hold and string.match(hold, '^%d+')
    local due = call('ZRANGE', INBOX .. key, '0', '0', 'WITHSCORES')[2]
    local list = list_under(due and waiting or idle, kinds[key])
    if due then
      list[#list + 1] = held_until and tonumber(held_until) > tonumber(due) and held_until or due
      if posted[key] then
        listed[#listed + 1] = '0'
        listed[#listed + 1] = key .. '\1' .. kinds[key]
      end
    else
      unlisted[#unlisted + 1] = key .. '\1' .. kinds[key]
    end
    list[#list + 1] = key
  end
  write_many('ZADD', INBOXES, listed)
  write_many('ZREM', INBOXES, unlisted)
  for kind, scored in pairs(waiting) do
    write_many('ZADD', KEEPERS .. kind, scored)
  end
  for kind, members in pairs(idle) do
    write_many('ZREM', KEEPERS .. kind, members)
  end
end
