; What generated code calls: a pool of threads and a pool of memory. It is LLVM IR so that no C compiler is needed.
; support.py adds the functions named os_* for the platform, relax and prefer_huge_pages.

declare ptr @malloc(i64)
declare void @free(ptr)

; A parallel loop: task, closure, next iteration, count, helpers at work, seats left, status, next job in the list.
%Job = type { ptr, ptr, i64, i64, i64, i64, i32, ptr }

; A worker: the system's handle for it, or 0 if it did not start, and the next in the list.
%Thread = type { i64, ptr }

@lock = internal global i32 0, align 64       ; guards @jobs, each job's seats, and @spare
@jobs = internal global ptr null
@epoch = internal global i64 0, align 64      ; counts the jobs posted
@sleepers = internal global i64 0
@workers = internal global i64 0
@threads = internal global ptr null
@stopping = internal global i32 0
@mutex = internal global [16 x i64] zeroinitializer
@wake = internal global [16 x i64] zeroinitializer

; Called at the start, and in the child of a fork, which has none of its parent's threads.
define void @pipe_reset() {
  store i32 0, ptr @lock
  store ptr null, ptr @jobs
  store i64 0, ptr @sleepers
  store i64 0, ptr @workers
  store ptr null, ptr @threads
  store i32 0, ptr @stopping
  store ptr null, ptr @spare
  store i64 0, ptr @spare_bytes
  call void @os_init(ptr @mutex, ptr @wake)
  ret void
}

; Waits a moment. After many rounds it gives up the core, since the thread waited for may need it.
define internal void @back_off(i64 %round) {
  %is_long = icmp ugt i64 %round, 256
  br i1 %is_long, label %long, label %short
short:
  call void @relax()
  ret void
long:
  call void @os_yield()
  ret void
}

define internal void @acquire(ptr %lock) {
start:
  br label %look
look:
  %round = phi i64 [0, %start], [%later, %wait]
  %state = load atomic i32, ptr %lock monotonic, align 4
  %looks_free = icmp eq i32 %state, 0
  br i1 %looks_free, label %try, label %wait
try:
  %was = atomicrmw xchg ptr %lock, i32 1 acquire
  %won = icmp eq i32 %was, 0
  br i1 %won, label %done, label %wait
wait:
  call void @back_off(i64 %round)
  %later = add i64 %round, 1
  br label %look
done:
  ret void
}

define internal void @release(ptr %lock) {
  store atomic i32 0, ptr %lock release, align 4
  ret void
}

; The next iteration to run, or -1 when there is none or a task has failed.
define i64 @pipe_next(ptr %job) {
  %next_at = getelementptr %Job, ptr %job, i32 0, i32 2
  %count_at = getelementptr %Job, ptr %job, i32 0, i32 3
  %status_at = getelementptr %Job, ptr %job, i32 0, i32 6
  %index = atomicrmw add ptr %next_at, i64 1 monotonic
  %count = load i64, ptr %count_at
  %status = load atomic i32, ptr %status_at monotonic, align 4
  %is_left = icmp slt i64 %index, %count
  %is_well = icmp eq i32 %status, 0
  %go = and i1 %is_left, %is_well
  %result = select i1 %go, i64 %index, i64 -1
  ret i64 %result
}

define internal void @work_on(ptr %job) {
  %closure_at = getelementptr %Job, ptr %job, i32 0, i32 1
  %status_at = getelementptr %Job, ptr %job, i32 0, i32 6
  %task = load ptr, ptr %job
  %closure = load ptr, ptr %closure_at
  %status = call i32 %task(ptr %closure, ptr %job)
  atomicrmw or ptr %status_at, i32 %status monotonic
  ret void
}

; Takes a seat at a job with iterations left, or gives null.
define internal ptr @join_a_job() {
start:
  call void @acquire(ptr @lock)
  br label %look
look:
  %link = phi ptr [@jobs, %start], [%next_link, %check]
  %job = load ptr, ptr %link
  %is_end = icmp eq ptr %job, null
  br i1 %is_end, label %done, label %check
check:
  %next_at = getelementptr %Job, ptr %job, i32 0, i32 2
  %count_at = getelementptr %Job, ptr %job, i32 0, i32 3
  %seats_at = getelementptr %Job, ptr %job, i32 0, i32 5
  %next_link = getelementptr %Job, ptr %job, i32 0, i32 7
  %next = load atomic i64, ptr %next_at monotonic, align 8
  %count = load i64, ptr %count_at
  %seats = load i64, ptr %seats_at
  %has_work = icmp slt i64 %next, %count
  %has_seat = icmp sgt i64 %seats, 0
  %joins = and i1 %has_work, %has_seat
  br i1 %joins, label %sit, label %look
sit:
  %fewer = sub i64 %seats, 1
  store i64 %fewer, ptr %seats_at
  %helpers_at = getelementptr %Job, ptr %job, i32 0, i32 4
  atomicrmw add ptr %helpers_at, i64 1 monotonic
  br label %done
done:
  call void @release(ptr @lock)
  ret ptr %job
}

; A worker stays awake for a while after a job, since the next loop usually follows at once.
define internal ptr @worker(ptr %unused) {
start:
  br label %look
look:
  %seen = load atomic i64, ptr @epoch seq_cst, align 8
  %stopping = load atomic i32, ptr @stopping seq_cst, align 4
  %must_stop = icmp ne i32 %stopping, 0
  br i1 %must_stop, label %stop, label %seek
stop:
  ret ptr null
seek:
  %job = call ptr @join_a_job()
  %is_idle = icmp eq ptr %job, null
  br i1 %is_idle, label %spin, label %work
work:
  call void @work_on(ptr %job)
  %helpers_at = getelementptr %Job, ptr %job, i32 0, i32 4
  atomicrmw sub ptr %helpers_at, i64 1 release
  br label %look
spin:
  %round = phi i64 [0, %seek], [%later, %wait]
  %now = load atomic i64, ptr @epoch monotonic, align 8
  %is_new = icmp ne i64 %now, %seen
  br i1 %is_new, label %look, label %wait
wait:
  call void @back_off(i64 %round)
  %later = add i64 %round, 1
  %is_patient = icmp ult i64 %later, 1024
  br i1 %is_patient, label %spin, label %lie_down
lie_down:
  call void @os_lock(ptr @mutex)
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  br label %doze
doze:
  %then = load atomic i64, ptr @epoch seq_cst, align 8
  %is_woken = icmp ne i64 %then, %seen
  br i1 %is_woken, label %get_up, label %sleep
sleep:
  call void @os_wait(ptr @wake, ptr @mutex)
  br label %doze
get_up:
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  call void @os_unlock(ptr @mutex)
  br label %look
}

; A thread that cannot be started is done without.
define internal void @start_workers(i64 %wanted) {
start:
  br label %look
look:
  %have = load atomic i64, ptr @workers monotonic, align 8
  %is_short = icmp slt i64 %have, %wanted
  br i1 %is_short, label %claim, label %done
claim:
  %more = add i64 %have, 1
  %swap = cmpxchg ptr @workers, i64 %have, i64 %more monotonic monotonic
  %is_mine = extractvalue { i64, i1 } %swap, 1
  br i1 %is_mine, label %spawn, label %look
spawn:
  %thread = call ptr @malloc(i64 16)
  %is_null = icmp eq ptr %thread, null
  br i1 %is_null, label %done, label %enlist
enlist:
  call void @os_spawn(ptr @worker, ptr %thread)
  %link = getelementptr %Thread, ptr %thread, i32 0, i32 1
  %others = atomicrmw xchg ptr @threads, ptr %thread monotonic
  store ptr %others, ptr %link
  br label %look
done:
  ret void
}

define internal void @alert_workers() {
start:
  atomicrmw add ptr @epoch, i64 1 seq_cst
  %asleep = load atomic i64, ptr @sleepers seq_cst, align 8
  %is_anyone_asleep = icmp sgt i64 %asleep, 0
  br i1 %is_anyone_asleep, label %wake, label %done
wake:
  call void @os_lock(ptr @mutex)
  call void @os_unlock(ptr @mutex)
  call void @os_wake_all(ptr @wake)
  br label %done
done:
  ret void
}

; Runs `count` iterations of a task on up to `threads` threads, this one among them. Tasks may call it too.
define i32 @pipe_parallel(ptr %task, ptr %closure, i64 %count, i64 %threads) {
start:
  %job = alloca %Job, align 64
  %useful = call i64 @llvm.smin.i64(i64 %count, i64 %threads)
  %seats = sub i64 %useful, 1
  %with_task = insertvalue %Job zeroinitializer, ptr %task, 0
  %with_closure = insertvalue %Job %with_task, ptr %closure, 1
  %with_count = insertvalue %Job %with_closure, i64 %count, 3
  %whole = insertvalue %Job %with_count, i64 %seats, 5
  store %Job %whole, ptr %job
  %helpers_at = getelementptr %Job, ptr %job, i32 0, i32 4
  %status_at = getelementptr %Job, ptr %job, i32 0, i32 6
  %own_link = getelementptr %Job, ptr %job, i32 0, i32 7
  %is_shared = icmp sgt i64 %seats, 0
  br i1 %is_shared, label %post, label %alone
alone:
  call void @work_on(ptr %job)
  br label %done
post:
  call void @start_workers(i64 %seats)
  call void @acquire(ptr @lock)
  %head = load ptr, ptr @jobs
  store ptr %head, ptr %own_link
  store ptr %job, ptr @jobs
  call void @release(ptr @lock)
  call void @alert_workers()
  call void @work_on(ptr %job)
  call void @acquire(ptr @lock)
  br label %find
find:
  %link = phi ptr [@jobs, %post], [%next_link, %find]
  %other = load ptr, ptr %link
  %next_link = getelementptr %Job, ptr %other, i32 0, i32 7
  %is_found = icmp eq ptr %other, %job
  br i1 %is_found, label %unlink, label %find
unlink:
  %rest = load ptr, ptr %own_link
  store ptr %rest, ptr %link
  call void @release(ptr @lock)
  br label %look
look:
  %round = phi i64 [0, %unlink], [%later, %wait]
  %helpers = load atomic i64, ptr %helpers_at acquire, align 8
  %is_over = icmp eq i64 %helpers, 0
  br i1 %is_over, label %done, label %wait
wait:
  call void @back_off(i64 %round)
  %later = add i64 %round, 1
  br label %look
done:
  %status = load atomic i32, ptr %status_at monotonic, align 4
  ret i32 %status
}

; Memory is kept between calls, up to a limit, since first touching a page costs more than filling it.
; A block starts with its size and the next spare block; its data begins at the next multiple of 64 bytes.
%Block = type { i64, ptr }

@spare = internal global ptr null
@spare_bytes = internal global i64 0

; The most recently used spare block of `size` to twice that, or a new one, or null.
define internal ptr @take_block(i64 %size) {
start:
  %largest = shl i64 %size, 1
  call void @acquire(ptr @lock)
  br label %look
look:
  %link = phi ptr [@spare, %start], [%next_link, %check]
  %block = load ptr, ptr %link
  %is_end = icmp eq ptr %block, null
  br i1 %is_end, label %make, label %check
check:
  %next_link = getelementptr %Block, ptr %block, i32 0, i32 1
  %has = load i64, ptr %block
  %is_enough = icmp uge i64 %has, %size
  %is_modest = icmp ule i64 %has, %largest
  %suits = and i1 %is_enough, %is_modest
  br i1 %suits, label %take, label %look
take:
  %rest = load ptr, ptr %next_link
  store ptr %rest, ptr %link
  atomicrmw sub ptr @spare_bytes, i64 %has monotonic
  call void @release(ptr @lock)
  ret ptr %block
make:
  call void @release(ptr @lock)
  %padded = add i64 %size, 128
  %new = call ptr @malloc(i64 %padded)
  %is_null = icmp eq ptr %new, null
  br i1 %is_null, label %done, label %label
label:
  %first = ptrtoint ptr %new to i64
  %rounded = add i64 %first, 2097151
  %low = and i64 %rounded, -2097152
  %end = add i64 %first, %padded
  %high = and i64 %end, -2097152
  %has_huge_pages = icmp ugt i64 %high, %low
  br i1 %has_huge_pages, label %advise, label %sign
advise:                                       ; A walk down columns would miss the TLB at every row.
  %pages = inttoptr i64 %low to ptr
  %length = sub i64 %high, %low
  call void @prefer_huge_pages(ptr %pages, i64 %length)
  br label %sign
sign:
  store i64 %size, ptr %new
  br label %done
done:
  ret ptr %new
}

; Points a slot at a block of at least `bytes`, keeping the one that it has if that will do. Null if there is none.
define ptr @pipe_reserve(ptr %slot, i64 %bytes) {
start:
  %old = load ptr, ptr %slot
  %is_empty = icmp eq ptr %old, null
  br i1 %is_empty, label %take, label %check
check:
  %has = load i64, ptr %old
  %is_enough = icmp uge i64 %has, %bytes
  br i1 %is_enough, label %done, label %take
take:
  call void @pipe_release(ptr %slot)
  %size = call i64 @llvm.umax.i64(i64 %bytes, i64 65536)
  %new = call ptr @take_block(i64 %size)
  store ptr %new, ptr %slot
  %is_null = icmp eq ptr %new, null
  br i1 %is_null, label %failed, label %done
failed:
  ret ptr null
done:
  %block = phi ptr [%old, %check], [%new, %take]
  %past = getelementptr i8, ptr %block, i64 79
  %data = call ptr @llvm.ptrmask.p0.i64(ptr %past, i64 -64)
  ret ptr %data
}

; Makes a slot's block spare. Past 512 MiB, all of the spare blocks go back to the system.
define void @pipe_release(ptr %slot) {
start:
  %block = load ptr, ptr %slot
  %is_empty = icmp eq ptr %block, null
  br i1 %is_empty, label %done, label %keep
keep:
  store ptr null, ptr %slot
  %size = load i64, ptr %block
  %link = getelementptr %Block, ptr %block, i32 0, i32 1
  call void @acquire(ptr @lock)
  %head = load ptr, ptr @spare
  store ptr %head, ptr %link
  %before = load i64, ptr @spare_bytes
  %after = add i64 %before, %size
  %is_over = icmp ugt i64 %after, 536870912
  %kept = select i1 %is_over, ptr null, ptr %block
  %kept_bytes = select i1 %is_over, i64 0, i64 %after
  store ptr %kept, ptr @spare
  store i64 %kept_bytes, ptr @spare_bytes
  call void @release(ptr @lock)
  br i1 %is_over, label %drop, label %done
drop:
  call void @free_blocks(ptr %block)
  br label %done
done:
  ret void
}

define internal void @free_blocks(ptr %first) {
start:
  br label %look
look:
  %block = phi ptr [%first, %start], [%next, %drop]
  %is_end = icmp eq ptr %block, null
  br i1 %is_end, label %done, label %drop
drop:
  %next_link = getelementptr %Block, ptr %block, i32 0, i32 1
  %next = load ptr, ptr %next_link
  call void @free(ptr %block)
  br label %look
done:
  ret void
}

; An exported program counts the users of its pools. The last to leave ends the workers and frees the memory.
@door = internal global i32 0                 ; guards @users
@users = internal global i64 0

define void @pipe_open() {
start:
  call void @acquire(ptr @door)
  %before = atomicrmw add ptr @users, i64 1 monotonic
  %is_first = icmp eq i64 %before, 0
  br i1 %is_first, label %reset, label %done
reset:
  call void @pipe_reset()
  br label %done
done:
  call void @release(ptr @door)
  ret void
}

define void @pipe_close() {
start:
  call void @acquire(ptr @door)
  %before = atomicrmw sub ptr @users, i64 1 monotonic
  %is_last = icmp eq i64 %before, 1
  br i1 %is_last, label %stop, label %done
stop:
  store atomic i32 1, ptr @stopping seq_cst, align 4
  call void @alert_workers()
  %first = load ptr, ptr @threads
  br label %look
look:
  %thread = phi ptr [%first, %stop], [%next, %check], [%next, %join]
  %is_end = icmp eq ptr %thread, null
  br i1 %is_end, label %clear, label %check
check:
  %record = load %Thread, ptr %thread
  %handle = extractvalue %Thread %record, 0
  %next = extractvalue %Thread %record, 1
  call void @free(ptr %thread)
  %has_started = icmp ne i64 %handle, 0
  br i1 %has_started, label %join, label %look
join:
  call void @os_join(i64 %handle)
  br label %look
clear:
  %blocks = load ptr, ptr @spare
  call void @free_blocks(ptr %blocks)
  call void @os_destroy(ptr @mutex, ptr @wake)
  br label %done
done:
  call void @release(ptr @door)
  ret void
}
