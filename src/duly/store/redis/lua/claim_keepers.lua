-- Step 3 of a claim.

-- Most claims meet no keeper with a message, which one command can tell.
if fresh and claim and claim[5][1] and call('EXISTS', INBOXES) == 1 then
  local kinds, limit, hold = unpack(claim, 5, 7)

  -- Merges the heads of the kinds' sets.
  local function longest_waiting()
    local due = {}
    for _, kind in ipairs(kinds) do
      local scored = call('ZRANGE', KEEPERS .. kind, '-inf', now, 'BYSCORE', 'LIMIT', '0', limit, 'WITHSCORES')
      for i = 1, #scored, 2 do
        due[#due + 1] = { kind = kind, key = scored[i], since = tonumber(scored[i + 1]), turn = #due }
      end
    end
    table.sort(due, function(a, b)
      return a.since < b.since or (a.since == b.since and a.turn < b.turn)
    end)
    return due
  end

  local due = limit > 0 and longest_waiting() or {}
  if due[1] then
    local instant, held_until = string.format('%d', now), string.format('%d', min(now + hold, NEVER))
    local head, left = claim_stamp .. encode('>i8', NEVER), budget
    local keepers, holds, postponed, records, found = {}, {}, {}, {}, {}
    for i = 1, min(limit, #due) do
      local kind, key = due[i].kind, due[i].key
      local scored = list_under(postponed, kind)
      local n = #scored
      holds[2 * i - 1], holds[2 * i] = key, held_until .. '\1' .. claim[1] .. '\1' .. kind
      scored[n + 1], scored[n + 2] = held_until, key

      found[key] = call('HGET', RECORDS, key)
      local old = unless_expired(found[key])
      records[key] = head .. (old and sub(old, 17) or '\0\0\0\0\0\0\0\0')

      local messages, fields =
        call('ZRANGE', INBOX .. key, '-inf', instant, 'BYSCORE', 'LIMIT', '0', '$messages_per_inbox', 'WITHSCORES'), {}
      for m = 1, #messages, 2 do
        fields[#fields + 1], messages[m + 1] = messages[m] .. key, tonumber(messages[m + 1])
      end
      local bodies, unspent = read_within(MESSAGES, fields, budget, string.len)
      keepers[i] = { kind, key, records[key], messages, bodies }
      left = left - (#records[key] - 24) - (budget - unspent)
      if left <= 0 then
        break
      end
    end

    save_records(records, found)
    write_many('HSET', HOLDS, holds)
    for kind, scored in pairs(postponed) do
      write_many('ZADD', KEEPERS .. kind, scored)
    end
    inboxes = keepers
  end

  for _, kind in ipairs(kinds) do
    next_due = min(next_due, tonumber(call('ZRANGE', KEEPERS .. kind, '0', '0', 'WITHSCORES')[2]) or NEVER)
  end
end
