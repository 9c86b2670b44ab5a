-- The script that runs one exchange. Each line below stands for the file of that name, which script.py pastes in.

#include begin
#include lanes
#include records
#include budget
#include guards
#include write_jobs
#include write_records
#include write_messages
#include upgrade
#include prune
#include claim_jobs
#include claim_keepers
#include counts
#include commit
#include reads
