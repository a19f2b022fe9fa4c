/* ---- The partitioner: it halves a box until each tile fits ---- */

/* The numbers that hold the current tile in one dimension, and the extent that is not worth halving. */
struct tile_span {
    int64_t *min, *extent, smallest;
};

/* The dimension whose first half has the least excess, the longest among equals. NULL if none can be halved. */
static const struct tile_span *choose_span(struct call *call, int count, const struct tile_span *tile, procedure *measure)
{
    const struct tile_span *best = NULL;
    int64_t least = 0;
    for (const struct tile_span *span = tile; span < tile + count; span++) {
        const int64_t extent = *span->extent;
        if (extent <= span->smallest) continue;
        *span->extent = (extent + 1) / 2;
        measure(call);
        *span->extent = extent;
        const int64_t excess = call->number.excess;
        if (!best || excess < least || (excess == least && extent > *best->extent)) least = excess, best = span;
    }
    return best;
}

/* Runs `body` on each tile. With no body, it only tries them, and fails if one will not do. */
static pipe_status visit_tiles(struct call *call, int count, const struct tile_span *tile, procedure *measure,
                               procedure *body)
{
    measure(call);
    if (!call->number.excess) return body ? body(call) : call->number.is_wasteful ? PIPE_ERROR_LIMIT : PIPE_OK;
    const struct tile_span *span = choose_span(call, count, tile, measure);
    if (!span) return PIPE_ERROR_LIMIT;
    const int64_t min = *span->min, extent = *span->extent, first = (extent + 1) / 2;
    *span->extent = first;
    TRY(visit_tiles(call, count, tile, measure, body));
    *span->min = min + first, *span->extent = extent - first;
    TRY(visit_tiles(call, count, tile, measure, body));
    *span->min = min, *span->extent = extent;
    return PIPE_OK;
}

HELPER pipe_status for_each_tile(struct call *call, int count, const struct tile_span *tile, procedure *measure,
                                 procedure *body, procedure *otherwise)
{
    if (visit_tiles(call, count, tile, measure, NULL) != PIPE_OK) return otherwise(call);
    return visit_tiles(call, count, tile, measure, body);
}
