; Runs a kernel on NumPy arrays if they are just like those of an earlier call. It gives 0 if it ran it.
; `call` holds the address of each array object, then the Params' slots.

; The end of any Python object's header, and then NumPy's PyArrayObject_fields.
%Array = type { ptr, i64, i32, ptr, ptr, ptr, ptr, i32 } ; type, data, rank, shape, strides, base, dtype, flags
; kernel, its fixed values, the functions that release and take the GIL, the class ndarray, the offset of an
; object's type, the counts of inputs, arrays, buffers and Params, and a row for each array
%Table = type { ptr, ptr, ptr, ptr, ptr, i64, i64, i64, i64, i64, ptr }
; dtype, rank, flags, shape then strides, the offsets of its first byte and its end, its slot among the buffers
%Wanted = type { ptr, i64, i64, ptr, i64, i64, i64 }

declare i32 @memcmp(ptr, ptr, i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; The address of an array's first element, or 0 if it is not such an array.
define internal i64 @data_of(ptr %fields, ptr %ndarray, %Wanted %wanted) {
  %type = load ptr, ptr %fields
  %is_array = icmp eq ptr %type, %ndarray
  br i1 %is_array, label %header, label %other
header:
  %array = load %Array, ptr %fields
  %dtype = extractvalue %Array %array, 6
  %wanted_dtype = extractvalue %Wanted %wanted, 0
  %same_dtype = icmp eq ptr %dtype, %wanted_dtype
  %short_rank = extractvalue %Array %array, 2
  %rank = zext i32 %short_rank to i64
  %wanted_rank = extractvalue %Wanted %wanted, 1
  %same_rank = icmp eq i64 %rank, %wanted_rank
  %short_flags = extractvalue %Array %array, 7
  %flags = zext i32 %short_flags to i64
  %wanted_flags = extractvalue %Wanted %wanted, 2
  %found_flags = and i64 %flags, %wanted_flags
  %has_flags = icmp eq i64 %found_flags, %wanted_flags
  %same_kind = and i1 %same_dtype, %same_rank
  %same_header = and i1 %same_kind, %has_flags
  br i1 %same_header, label %layout, label %other
layout:
  %bytes = mul i64 %rank, 8
  %shape = extractvalue %Array %array, 3
  %strides = extractvalue %Array %array, 4
  %wanted_shape = extractvalue %Wanted %wanted, 3
  %wanted_strides = getelementptr i64, ptr %wanted_shape, i64 %rank
  %by_shape = call i32 @memcmp(ptr %shape, ptr %wanted_shape, i64 %bytes)
  %by_strides = call i32 @memcmp(ptr %strides, ptr %wanted_strides, i64 %bytes)
  %difference = or i32 %by_shape, %by_strides
  %same_layout = icmp eq i32 %difference, 0
  %data = extractvalue %Array %array, 1
  %result = select i1 %same_layout, i64 %data, i64 0
  ret i64 %result
other:
  ret i64 0
}

; Whether the bytes from `low` up to `high` meet any of the first `count` spans.
define internal i1 @meets(ptr %spans, i64 %count, i64 %low, i64 %high) {
start:
  br label %next
next:
  %i = phi i64 [0, %start], [%following, %one]
  %is_done = icmp eq i64 %i, %count
  br i1 %is_done, label %apart, label %one
one:
  %place = getelementptr [2 x i64], ptr %spans, i64 %i
  %span = load [2 x i64], ptr %place
  %other_low = extractvalue [2 x i64] %span, 0
  %other_high = extractvalue [2 x i64] %span, 1
  %starts_before = icmp ult i64 %low, %other_high
  %ends_after = icmp ugt i64 %high, %other_low
  %overlaps = and i1 %starts_before, %ends_after
  %following = add i64 %i, 1
  br i1 %overlaps, label %met, label %next
met:
  ret i1 true
apart:
  ret i1 false
}

define i32 @pipe_trampoline(ptr %call, ptr %tables) {
start:
  %table = load %Table, ptr %tables
  %ndarray = extractvalue %Table %table, 4
  %type_offset = extractvalue %Table %table, 5
  %inputs = extractvalue %Table %table, 6
  %count = extractvalue %Table %table, 7
  %buffers = extractvalue %Table %table, 8
  %params = extractvalue %Table %table, 9
  %all_wanted = extractvalue %Table %table, 10
  %used_slots = add i64 %buffers, %params
  %all_slots = add i64 %used_slots, 1
  %slots = alloca i64, i64 %all_slots
  %spans = alloca [2 x i64], i64 %count
  br label %next
next:
  %i = phi i64 [0, %start], [%following, %accept]
  %given = getelementptr ptr, ptr %call, i64 %i
  %is_done = icmp eq i64 %i, %count
  br i1 %is_done, label %run, label %one
one:
  %object = load ptr, ptr %given
  %fields = getelementptr i8, ptr %object, i64 %type_offset
  %row = getelementptr %Wanted, ptr %all_wanted, i64 %i
  %wanted = load %Wanted, ptr %row
  %data = call i64 @data_of(ptr %fields, ptr %ndarray, %Wanted %wanted)
  %to_low = extractvalue %Wanted %wanted, 4
  %to_high = extractvalue %Wanted %wanted, 5
  %low = add i64 %data, %to_low
  %high = add i64 %data, %to_high
  %is_input = icmp ult i64 %i, %inputs
  %to_avoid = select i1 %is_input, i64 0, i64 %i
  %overlaps = call i1 @meets(ptr %spans, i64 %to_avoid, i64 %low, i64 %high)
  %is_other = icmp eq i64 %data, 0
  %is_refused = or i1 %is_other, %overlaps
  br i1 %is_refused, label %refuse, label %accept
accept:
  %low_place = getelementptr [2 x i64], ptr %spans, i64 %i, i64 0
  %high_place = getelementptr [2 x i64], ptr %spans, i64 %i, i64 1
  store i64 %low, ptr %low_place
  store i64 %high, ptr %high_place
  %number = extractvalue %Wanted %wanted, 6
  %slot = getelementptr i64, ptr %slots, i64 %number
  store i64 %data, ptr %slot
  %following = add i64 %i, 1
  br label %next
run:
  %param_slots = getelementptr i64, ptr %slots, i64 %buffers
  %param_bytes = mul i64 %params, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %param_slots, ptr %given, i64 %param_bytes, i1 false)
  %kernel = extractvalue %Table %table, 0
  %fixed = extractvalue %Table %table, 1
  %release_gil = extractvalue %Table %table, 2
  %take_gil = extractvalue %Table %table, 3
  %thread = call ptr %release_gil()
  %status = call i32 %kernel(ptr %slots, ptr %fixed)
  call void %take_gil(ptr %thread)
  ret i32 %status
refuse:
  ret i32 -1
}
