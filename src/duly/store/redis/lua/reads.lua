-- Answers the reads in order, until their budget is spent.

if reads then
  local left, is_cut = budget, false
  local read, inspects = {}, false
  for _, request in ipairs(reads) do
    inspects = inspects or request[1] == 'messages' or request[1] == 'scan' or request[1] == 'search'
  end

  local function take(key, fields, size_of)
    local found
    found, left = read_within(key, fields, left, size_of)
    is_cut = is_cut or #found < #fields
    return found
  end

  -- Notes that are left out spend the budget all the same, because a row is loaded whole.
  local function jobs(ids, bodies, notes)
    local rows = take(JOBS, ids, function(row)
      local start, size = notes_start(row)
      return #row + 1 - start + (bodies and size or 0), not notes and sub(row, 1, start - 1)
    end)
    for i = #ids, #rows + 1, -1 do
      ids[i] = nil
    end
    return { table.concat(ids, ' '), rows, bodies and read_many('HMGET', BODIES, ids) }
  end

  -- No UTF-8 text has the byte 255, so this stops at the end of the prefix.
  local function range(key, start, prefix, limit)
    return call('ZRANGE', key, start, '(' .. prefix .. '\255', 'BYLEX', 'LIMIT', '0', limit)
  end

  function read.jobs_by_id(ids, bodies, notes, watch)
    local found, unfinished = jobs(ids, bodies, notes), {}
    for i, row in ipairs(watch and found[2] or {}) do
      if row and not is_finished(sub(row, 9, 9)) then
        unfinished[#unfinished + 1] = ids[i]
      end
    end
    write_many('SADD', WATCHED, unfinished)
    return found
  end

  local function member_at(order_high, order_low, id)
    return id and encode('>II', order_high, order_low) .. id
  end

  local function members_of(lane, after, limit, reverse)
    local key = LANE .. lane
    local unsorted = is_running(lane)
    if unsorted then
      call('ZUNIONSTORE', '$ns:sorting', '1', key)
      key = '$ns:sorting'
    end
    local members = reverse and call('ZRANGE', key, after and '(' .. after or '+', '-', 'BYLEX', 'REV', 'LIMIT', '0', limit)
      or call('ZRANGE', key, after and '(' .. after or '-', '+', 'BYLEX', 'LIMIT', '0', limit)
    if unsorted then
      call('DEL', key)
    end
    return members
  end

  function read.jobs_in_lane(lane, limit, bodies, notes, ...)
    local ids = members_of(lane, member_at(...), limit)
    for i = 1, #ids do
      ids[i] = sub(ids[i], 9)
    end
    return jobs(ids, bodies, notes)
  end

  function read.places(start, prefix, limit)
    return range(LANES, start, prefix, limit)
  end

  function read.records_by_key(keys, values, found)
    found = found or {}
    local function measure(record)
      return unless_expired(record) and #record - 24 or 0, not values and sub(record, 1, 24)
    end
    for i, record in ipairs(take(RECORDS, keys, measure)) do
      if unless_expired(record) then
        found[#found + 1] = { keys[i], record }
      end
    end
    return found
  end

  function read.records_by_prefix(start, prefix, limit, reverse)
    local found, page = {}, limit
    repeat
      -- Expired records stay listed until they are pruned, so a page may come up short.
      local keys = reverse and call('ZRANGE', RECORD_KEYS, start, '[' .. prefix, 'BYLEX', 'REV', 'LIMIT', '0', page)
        or range(RECORD_KEYS, start, prefix, page)
      read.records_by_key(keys, true, found)
      start, page = #keys == page and page > 0 and '(' .. keys[page], math.max(limit - #found, 100)
    until not start or #found >= limit or is_cut
    is_cut = is_cut and #found < limit
    found[limit + 1] = nil -- the reply ends at the first nil
    return found
  end

  function read.records_by_prefix_back(before, prefix, limit)
    return read.records_by_prefix('(' .. (before or prefix .. '\255'), prefix, limit, true)
  end

  function read.line_sizes(lines, most)
    for i, line in ipairs(lines) do
      lines[i] = min(call('ZCARD', LANE .. 'held:' .. line), most)
    end
    return lines
  end

  function read.claimed_keepers(worker)
    local holds, found = call('HGETALL', HOLDS), {}
    for i = 1, #holds, 2 do
      local holder, kind = string.match(holds[i + 1], '\1(.*)\1(.*)')
      if holder == worker then
        found[#found + 1] = { kind, holds[i] }
      end
    end
    return found
  end

  if inspects then
    #include searches
    #include list_messages
  end

  -- `prefixes` has the beginning of the keys of each queue that is asked for, in order; or "" for all queues.
  function read.counts(prefixes, starts)
    local keys = {}
    for i, prefix in ipairs(prefixes) do
      for _, key in ipairs(range(COUNTED_KEYS, starts[i], prefix, math.ceil(math.max(left, 0) / $bytes_per_count) + 1)) do
        is_cut = left <= 0
        if is_cut then
          return { keys, read_many('HMGET', COUNTED, keys) }
        end
        keys[#keys + 1], left = key, left - $bytes_per_count
      end
    end
    return { keys, read_many('HMGET', COUNTED, keys) }
  end

  local each = {}
  for i, request in ipairs(reads) do
    if left <= 0 then
      break
    end
    each[i] = read[request[1]](unpack(request, 2))
  end
  answers = { each, is_cut and #each - 1 or #each < #reads and #each }
end

-- A refused change has written nothing, so those past the budget may be called busy, and be sent again.
for i = 1, #refusals do
  local found = refusals[i][4] or refusals[i][5]
  if budget <= 0 then
    refusals[i] = { refusals[i][1], 0 }
  elseif found then
    budget = budget - #found
  end
end

if refusals[1] or claim or answers or pruned > 0 then
  return { now, next_due, pruned, refusals, claimed, inboxes, answers, promoted }
end
return now
