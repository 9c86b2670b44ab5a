-- Saves the receipt, or answers a resend from its receipt.
--
-- A receipt:    sequence(8) time(8), then in MessagePack the number pruned, the claimed ids and the refusals.

if fresh then
  local outcome = (pruned > 0 or claimed or refusals[1]) and cmsgpack.pack(pruned, claimed and claimed[1], refusals)
  call('HSET', META, receipt_field, encode('>dd', sequence, now) .. (outcome or ''))
  if format ~= '$format' then
    call('HSET', META, 'format', '$format')
  end

  -- A TTL would let a volatile-* policy evict receipts. SENDERS says when each was last known to be in use, and is
  -- brought up to date only here, so that an ordinary exchange does not pay for it.
  if not receipt then
    call('ZADD', SENDERS, now, receipt_field)
  end
  if not receipt or prune > 0 then
    local long_ago = now - 2 * 3600 * 1000000
    for _, field in ipairs(call('ZRANGE', SENDERS, '-inf', long_ago, 'BYSCORE', 'LIMIT', '0', '100')) do
      local other = call('HGET', META, field)
      local used = other and decode('>d', other, 9)
      if used and used > long_ago then
        call('ZADD', SENDERS, used, field)
      else
        call('HDEL', META, field)
        call('ZREM', SENDERS, field)
      end
    end
  end

  if announce then
    redis.pcall('SPUBLISH', '$ns:$db:results', announce)
  end
  if wake then
    redis.pcall('SPUBLISH', '$ns:$db:work', wake)
    if string.find('\n' .. wake, '\n!', 1, true) then
      redis.pcall('SPUBLISH', '$ns:$db:work:!', wake)
    else -- to the first waiter of each group; ';' sorts just after ':'
      local from = '[waiter:'
      repeat
        local waiters = call('ZRANGE', RECORD_KEYS, from, '(waiter;', 'BYLEX', 'LIMIT', '0', '2')
        if waiters[1] then
          local group, name = string.match(waiters[1], '^(waiter:[^:]*):[^:]*:(.*)')
          redis.pcall('SPUBLISH', '$ns:$db:work:' .. name, wake)
          from = '(' .. group .. ';'
        end
      until not waiters[2]
    end
  end
elseif sequence == last_sequence then
  -- WAIT covers only what its own connection wrote, and a resend comes on a new one.
  call('HSET', META, receipt_field, receipt)
  next_due = claim and now or NEVER

  local claimed_ids
  if #receipt > 16 then
    pruned, claimed_ids, refusals = cmsgpack.unpack(sub(receipt, 17))
  end
  if claimed_ids and claim then
    local all, ids, rows = {}, {}, {}
    for id in string.gmatch(claimed_ids, '[^ ]+') do
      all[#all + 1] = id
    end
    local found = read_within(JOBS, all, budget, job_size)
    for i, row in ipairs(found) do
      if row and sub(row, 1, 8) == claim_stamp then
        ids[#ids + 1], rows[#rows + 1] = all[i], row
      end
    end
    claimed = { table.concat(ids, ' '), rows, read_many('HMGET', BODIES, ids), table.concat(all, ' ', #found + 1) }
  end
end
