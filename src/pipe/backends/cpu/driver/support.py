"""The module that generated code calls, completed for a platform."""

from __future__ import annotations

import re
from importlib.resources import files

from pipe.backends.cpu.machine import Processor

_EXPORTS = ("pipe_parallel", "pipe_next", "pipe_reserve", "pipe_release")
_HALF_CONVERSIONS = ("__extendhfsf2", "__truncsfhf2")
_STACK = 8 << 20
"""In bytes, of each worker. The system's default can be too small for nested tasks: musl's is 128 KiB."""
_ONLY_RESERVE_STACK = 0x10000

# Each function's parameters, then its body on POSIX and on Windows.
_SYSTEM = {
    "os_init": (
        "ptr %mutex, ptr %wake",
        [
            "call i32 @pthread_mutex_init(ptr %mutex, ptr null)",
            "call i32 @pthread_cond_init(ptr %wake, ptr null)",
        ],
        ["call void @InitializeSRWLock(ptr %mutex)", "call void @InitializeConditionVariable(ptr %wake)"],
    ),
    "os_destroy": (
        "ptr %mutex, ptr %wake",
        ["call i32 @pthread_mutex_destroy(ptr %mutex)", "call i32 @pthread_cond_destroy(ptr %wake)"],
        [],
    ),
    "os_lock": (
        "ptr %mutex",
        ["call i32 @pthread_mutex_lock(ptr %mutex)"],
        ["call void @AcquireSRWLockExclusive(ptr %mutex)"],
    ),
    "os_unlock": (
        "ptr %mutex",
        ["call i32 @pthread_mutex_unlock(ptr %mutex)"],
        ["call void @ReleaseSRWLockExclusive(ptr %mutex)"],
    ),
    "os_wait": (
        "ptr %wake, ptr %mutex",
        ["call i32 @pthread_cond_wait(ptr %wake, ptr %mutex)"],
        ["call i32 @SleepConditionVariableSRW(ptr %wake, ptr %mutex, i32 -1, i32 0)"],
    ),
    "os_wake_all": (
        "ptr %wake",
        ["call i32 @pthread_cond_broadcast(ptr %wake)"],
        ["call void @WakeAllConditionVariable(ptr %wake)"],
    ),
    "os_yield": ("", ["call i32 @sched_yield()"], ["call i32 @SwitchToThread()"]),
    "os_spawn": (
        "ptr %main, ptr %handle",
        [
            "%attributes = alloca [16 x i64]",
            "call i32 @pthread_attr_init(ptr %attributes)",
            f"call i32 @pthread_attr_setstacksize(ptr %attributes, i64 {_STACK})",
            "%error = call i32 @pthread_create(ptr %handle, ptr %attributes, ptr %main, ptr null)",
            "call i32 @pthread_attr_destroy(ptr %attributes)",
            "%has_failed = icmp ne i32 %error, 0",
            "%thread = load i64, ptr %handle",
            "%kept = select i1 %has_failed, i64 0, i64 %thread",
            "store i64 %kept, ptr %handle",
        ],
        [
            f"%thread = call i64 @CreateThread(ptr null, i64 {_STACK}, ptr %main, ptr null, "
            f"i32 {_ONLY_RESERVE_STACK}, ptr null)",
            "store i64 %thread, ptr %handle",
        ],
    ),
    "os_join": (
        "i64 %thread",
        ["call i32 @pthread_join(i64 %thread, ptr null)"],
        ["call i32 @WaitForSingleObject(i64 %thread, i32 -1)", "call i32 @CloseHandle(i64 %thread)"],
    ),
}


def _function(name: str, parameters: str, body: list[str]) -> str:
    calls = re.findall(r"call (.*)\((.*)\)", "\n".join(body))
    declared = [
        f"declare {head}({', '.join(arg.split()[0] for arg in args.split(', ') if arg)})"
        for head, args in calls
    ]
    return "\n".join([*declared, f"define internal void @{name}({parameters}) {{", *body, "ret void", "}"])


def _lacks_halves(processor: Processor) -> bool:
    return processor.is_x86 and "f16c" not in processor.features


def exports(processor: Processor) -> tuple[str, ...]:
    """The functions of the module that kernels call."""
    return _EXPORTS + _HALF_CONVERSIONS * _lacks_halves(processor)


def support_module(processor: Processor) -> str:
    on_windows = "windows" in processor.triple
    names = ["support.ll", *["halves.ll"] * _lacks_halves(processor)]
    parts = [files(__package__).joinpath(name).read_text(encoding="utf-8") for name in names]
    parts += [
        _function(name, parameters, windows if on_windows else posix)
        for name, (parameters, posix, windows) in _SYSTEM.items()
    ]
    parts.append(_function("relax", "", ["call void @llvm.x86.sse2.pause()"] if processor.is_x86 else []))
    advice = ["call i32 @madvise(ptr %start, i64 %bytes, i32 14)"] if "linux" in processor.triple else []
    parts.append(_function("prefer_huge_pages", "ptr %start, i64 %bytes", advice))
    return "\n".join(parts)
