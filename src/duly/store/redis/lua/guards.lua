-- Judges every guard, and writes nothing. request.py lays out the writes.

local old_rows
if fresh and job_ids then
  old_rows = read_many('HMGET', JOBS, job_ids)
  for i = 1, #job_ids do
    local row, at = old_rows[i], 17 + (i - 1) * $job_write_size
    if (row and sub(row, 1, 8) or ABSENT) ~= sub(job_writes, at, at + 7) then
      local write, change = decode('>II', job_writes, at + 8)
      refused[change], refusals[#refusals + 1] = true, { change, write, job_ids[i], row, false }
    end
  end
end

local old_records, sum
if fresh and record_keys then
  -- Adds an Add's amount to a record's counter, in halves so that all 64 bits are exact.
  function sum(record, amount)
    local high, low = decode('>iI', amount)
    if record then
      local old_high, old_low = decode('>iI', record, 17)
      high, low = high + old_high, low + old_low
    end
    return high + math.floor(low / 2 ^ 32), low % 2 ^ 32
  end

  local ANY = '\255\255\255\255\255\255\255\255'
  old_records = {}
  local found, at = read_many('HMGET', RECORDS, record_keys), 1
  for i = 1, #record_keys do
    local verb, write, guard, change, _, value, following = decode('>cIc8Ic8Ic0', record_writes, at)
    local record, passes = found[i], nil
    if record then
      old_records[record_keys[i]], record = record, unless_expired(record)
    end
    at = following
    if verb == 'A' then
      local high, low = sum(record, value)
      local cap_high, cap_low = decode('>iI', guard)
      passes = high < cap_high or (high == cap_high and low <= cap_low)
    else
      passes = guard == (record and sub(record, 1, 8) or ABSENT) or guard == ANY
    end
    if not passes then
      refused[change], refusals[#refusals + 1] = true, { change, write, record_keys[i], false, record }
    end
  end
end
