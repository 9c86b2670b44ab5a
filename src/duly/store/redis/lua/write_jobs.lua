-- Inserts, moves and removals. Writes with the same lanes and names share a shape, which is worked out once.
--
-- Each task has a set of the ids of its jobs. A set that is full takes no more, so a common task pays for none.

if old_rows then
  local ARRIVAL = '\0\0\0\0\0\0\0\1'
  local leaving, joining = {}, {}
  local rows, bodies, rows_end, bodies_end = { nil, nil }, { nil, nil }, 0, 0
  local ended, removed, tagged, untagged, by_task = {}, {}, {}, {}, {}
  local shape, shape_number, last_when, due, arrival
  local source, target, names, tags, size_at, order_at, by_due, ends, task, head, left, joined, left_end, joined_end
  local indexed, room
  local next_datum = FIRST_DATUM

  for i = 1, #job_ids do
    local change, number, when, rank, size, has_notes, has_body =
      decode('>IIc8c8c4BB', job_writes, 29 + (i - 1) * $job_write_size)
    local notes = has_notes == 1 and ARGV[next_datum] or ''
    next_datum = next_datum + has_notes + has_body

    if not refused[change] then
      if number ~= shape_number then
        shape, shape_number = shapes[number], number
        source, target, names, tags, size_at, order_at, by_due, ends, task = unpack(shape, 4, 12)
        head = stamp .. names
        left, joined = source and list_under(leaving, source), target and list_under(joining, target)
        left_end, joined_end = left and #left, joined and #joined
        if not source then
          indexed = by_task[task] or { room = $rare - call('SCARD', TASK .. task) }
          by_task[task], room = indexed, indexed.room
        end
      end
      shape[1] = shape[1] + 1
      local id, old_row = job_ids[i], old_rows[i]

      if source then
        left_end = left_end + 1
        left[left_end] = sub(old_row, order_at, order_at + 7) .. id
      else
        if room > 0 and #indexed < room then
          indexed[#indexed + 1] = id
        end
        if tags then
          add_tag_members(tagged, tags, id, '0')
        end
      end

      if target then
        if when ~= last_when then
          last_when, due = when, resolve(when)
        end
        if rank == ARRIVAL then
          arrival = (arrival or tonumber(call('HGET', META, 'arrivals')) or 0) + 1
          rank = '\128' .. encode('>I7', arrival)
        end
        if has_body == 1 then
          bodies[bodies_end + 1], bodies[bodies_end + 2], bodies_end = id, ARGV[next_datum - 1], bodies_end + 2
        else
          size = sub(old_row, size_at, size_at + 3)
        end
        rows[rows_end + 1], rows[rows_end + 2] = id, head .. size .. due .. rank .. notes
        rows_end, joined_end = rows_end + 2, joined_end + 1
        joined[joined_end] = (by_due and due or rank) .. id
      else
        local ids = list_under(removed, task)
        ids[#ids + 1] = id
        if tags then
          add_tag_members(untagged, tags, id)
        end
      end

      if ends then
        ended[#ended + 1] = id
      end
    end
  end

  write_many('HSET', JOBS, rows)
  write_many('HSET', BODIES, bodies)
  write_many('ZADD', TAGS, tagged)
  for name, ids in next, by_task do
    write_many('SADD', TASK .. name, ids)
  end
  for name, ids in next, removed do
    write_many('HDEL', JOBS, ids)
    write_many('HDEL', BODIES, ids)
    write_many('SREM', TASK .. name, ids)
  end
  write_many('ZREM', TAGS, untagged)
  if arrival then
    call('HSET', META, 'arrivals', string.format('%d', arrival))
  end
  for lane, members in next, leaving do
    write_many(is_running(lane) and 'SREM' or 'ZREM', LANE .. lane, members)
    unlist_if_empty(lane)
  end
  for lane, members in next, joining do
    join_lane(lane, members)
  end
  for i = 1, #shapes do
    local jobs, counted_before, counted_after = unpack(shapes[i], 1, 3)
    if counted_before then
      count(counted_before, -jobs)
    end
    if counted_after then
      count(counted_after, jobs)
    end
  end

  if ended[1] and call('EXISTS', WATCHED) == 1 then
    local awaited = {}
    for i, watched in ipairs(read_many('SMISMEMBER', WATCHED, ended)) do
      if watched == 1 then
        awaited[#awaited + 1] = ended[i]
      end
    end
    if awaited[1] then
      write_many('SREM', WATCHED, awaited)
      redis.pcall('SPUBLISH', '$ns:$db:results', table.concat(awaited, '\n'))
    end
  end
end
