-- Saves the changes to the numbers of jobs.
--
-- A write only adds to COUNTS, under "state:queue \31 task". Before counts are read, and now and then, those sums are
-- folded into COUNTED, under "queue \31 task \31 state" and again with no queue for the totals. COUNTED_KEYS sorts these.

local COUNTED, COUNTED_KEYS = '$ns:counted', '$ns:counted-keys'

for field, jobs in next, count_changes do
  if jobs ~= 0 and call('HINCRBY', COUNTS, field, jobs) == 0 then
    call('HDEL', COUNTS, field)
  end
end

local must_fold = prune > 0 or not receipt or sequence % 64 == 0 or #shapes > 64
for i = 1, reads and #reads or 0 do
  must_fold = must_fold or reads[i][1] == 'counts'
end

if must_fold then
  local recent, sums = call('HGETALL', COUNTS), {}
  for i = 1, #recent, 2 do
    local state, queue, task = string.match(recent[i], '^(%a+):(.-)(\31.*)$')
    local total, jobs = task .. '\31' .. state, tonumber(recent[i + 1])
    sums[queue .. total], sums[total] = jobs, (sums[total] or 0) + jobs
  end

  local listed, emptied = {}, {}
  for key, jobs in next, sums do
    local sum = jobs ~= 0 and call('HINCRBY', COUNTED, key, jobs)
    if sum == 0 then
      emptied[#emptied + 1] = key
    elseif sum == jobs then
      local n = #listed
      listed[n + 1], listed[n + 2] = '0', key
    end
  end
  write_many('ZADD', COUNTED_KEYS, listed)
  write_many('ZREM', COUNTED_KEYS, emptied)
  write_many('HDEL', COUNTED, emptied)
  call('DEL', COUNTS)
end
