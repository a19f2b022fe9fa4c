/* ---- The order of the draws and copies, in tiles wherever a texture would be too large ----
 *
 * A chain is a pass with those producers that serve it alone, and is known by that last pass. A tile goes through a
 * whole chain on the device. If no fair tile fits, or tiles would repeat too much of a producer, the chain is cut.
 * What crosses the cut is put together in the host's memory, unless one texture holds it.
 */

#define LARGEST_TEXTURE_BYTES 0x1p28
#define FEWEST_WIDE_PIXELS (1 << 18) /* for fewer, wide texels would not repay the longer build */
#define MOST_REPEATS 2 /* how many times over the tiles of a chain may compute a producer */

static bool is_empty_box(const struct surface *surface, const struct box *box)
{
    for (int d = 0; d < surface->spec->dimensions; d++)
        if (box->extent[d] <= 0) return true;
    return !box->is_used;
}

/* The hull of two boxes, or else their overlap. Either has all of the channels. */
static struct box joined(const struct surface *surface, const struct box *a, const struct box *b, bool is_hull)
{
    struct box box = {.is_used = true};
    for (int d = 0; d < surface->spec->dimensions; d++) {
        const int64_t a_end = plus(a->min[d], a->extent[d]), b_end = plus(b->min[d], b->extent[d]);
        box.min[d] = (a->min[d] < b->min[d]) == is_hull ? a->min[d] : b->min[d];
        box.extent[d] = plus((a_end > b_end) == is_hull ? a_end : b_end, times_by(box.min[d], -1));
    }
    box.is_used = !is_empty_box(surface, &box);
    if (surface->spec->channel >= 0) {
        box.min[surface->spec->channel] = surface->spec->first_channel;
        box.extent[surface->spec->channel] = surface->spec->channels;
    }
    return box;
}

static bool reads_surface(const struct step *step, int surface)
{
    for (int i = 0; i < step->source_count; i++)
        if (step->sources[i] == surface) return true;
    return false;
}

/* How many times a surface's textures would have to be halved to hold a box. */
static double excess_of(const struct device *device, const struct surface *surface, const struct box *box)
{
    double excess = 0;
    for (int value = 0; box->is_used && !surface->is_callers && value < surface->spec->values; value++) {
        const struct atlas atlas = atlas_of(surface, value, box, device->limit);
        const double width = (double)atlas.width, height = (double)atlas.height, limit = (double)device->limit;
        const double bytes = width * height * surface->spec->value[value].size * channels_per_texel(surface, value);
        const double ratios[] = {width / limit, height / limit, bytes / LARGEST_TEXTURE_BYTES};
        for (int i = 0; i < 3; i++) excess += ratios[i] > 1 ? log2(ratios[i]) : 0;
    }
    return excess;
}

/* Sets what one tile of a chain needs of every surface, and gives the excess of it all. */
static double find_needs(struct call *call, int end, const struct box *tile)
{
    struct device *device = call->context->device;
    struct surface *surfaces = device->frame.surface;
    double excess = 0;
    for (int s = 0; s < device->surface_count; s++) surfaces[s].needed.is_used = false;
    surfaces[device->steps[end].surface].needed = *tile;
    for (int p = end; p >= 0; p--) {
        const struct step *step = &device->steps[p];
        struct box reads[MOST_BINDINGS];
        if (device->chain_end[p] != end || !surfaces[step->surface].needed.is_used) continue;
        surfaces[step->surface].seen = surfaces[step->surface].needed;
        step->find_reads(call, &device->frame, reads);
        for (int i = 0; i < step->source_count; i++) {
            struct surface *source = &surfaces[step->sources[i]];
            if (!source->whole.is_used || is_empty_box(source, &reads[i])) continue;
            const struct box part = joined(source, &reads[i], &source->whole, false);
            if (part.is_used) source->needed = source->needed.is_used ? joined(source, &source->needed, &part, true) : part;
        }
    }
    for (int s = 0; s < device->surface_count; s++) excess += excess_of(device, &surfaces[s], &surfaces[s].needed);
    return excess;
}

/* Sees to it that a source's textures hold what the tile needs. A sampler wants one even if that is nothing. */
static pipe_status provide(struct call *call, struct surface *source)
{
    if (!source->needed.is_used && !source->held.is_used) {
        const struct box point = {true, {0}, {1, 1, 1, 1, 1, 1, 1, 1}}, blank = joined(source, &point, &point, true);
        TRY(hold(call->context, source, &blank));
        source->is_blank = true;
    }
    if (!source->needed.is_used) return PIPE_OK;
    if (source->held.is_used && !source->is_blank) {
        const struct box hull = joined(source, &source->held, &source->needed, true);
        if (!memcmp(hull.extent, source->held.extent, (size_t)source->spec->dimensions * sizeof *hull.extent)) return PIPE_OK;
    }
    const bool fits_whole = excess_of(call->context->device, source, &source->whole) == 0;
    TRY(hold(call->context, source, fits_whole ? &source->whole : &source->needed));
    return move_surface(call, source, DEVICE);
}

/* Whether a pass that runs after this one reads a surface. */
static bool is_read_later(const struct device *device, int pass, int surface)
{
    for (int p = 0; p < device->step_count; p++) {
        const int lead = device->chain_end[p] - device->chain_end[pass];
        if ((lead > 0 || (lead == 0 && p > pass)) && reads_surface(&device->steps[p], surface)) return true;
    }
    return false;
}

static bool is_drawn_in(const struct device *device, int end, int surface)
{
    for (int p = 0; p <= end; p++)
        if (device->chain_end[p] == end && device->steps[p].surface == surface) return true;
    return false;
}

static pipe_status draw_tile(struct call *call, int end, bool is_whole)
{
    struct device *device = call->context->device;
    struct surface *surfaces = device->frame.surface, *result = &surfaces[device->steps[end].surface];
    for (int p = 0; p <= end; p++) {
        const struct step *step = &device->steps[p];
        if (device->chain_end[p] != end || !surfaces[step->surface].needed.is_used) continue;
        for (int i = 0; i < step->source_count; i++) TRY(provide(call, &surfaces[step->sources[i]]));
        TRY(draw_pass(call, step));
        for (int i = 0; i < step->source_count; i++)
            if (!is_read_later(device, p, step->sources[i]) && (is_whole || is_drawn_in(device, end, step->sources[i])))
                drop_textures(&surfaces[step->sources[i]]);
    }
    return !result->is_callers && (!is_whole || result->spec->is_wanted_on_host) ? move_surface(call, result, HOST) : PIPE_OK;
}

static int chain_length(const struct device *device, int end)
{
    int length = 0;
    for (int p = 0; p <= end; p++) length += device->chain_end[p] == end;
    return length;
}

static struct box half_of(struct box box, int d, bool is_second)
{
    const int64_t first = (box.extent[d] + 1) / 2;
    box.min[d] += is_second ? first : 0;
    box.extent[d] = is_second ? box.extent[d] - first : first;
    return box;
}

static double needed_volume(const struct surface *surface)
{
    double volume = surface->needed.is_used;
    for (int d = 0; d < surface->spec->dimensions; d++) volume *= (double)surface->needed.extent[d];
    return volume;
}

/* Fails a trial, and names the pass to cut at, if the current tile has too large a share of a producer. */
static pipe_status check_repeats(struct device *device, int end)
{
    const struct surface *result = &device->frame.surface[device->steps[end].surface];
    for (int p = end - 1; p >= 0; p--) {
        const struct surface *producer = &device->frame.surface[device->steps[p].surface];
        if (device->chain_end[p] != end || producer->volume == 0) continue;
        if (needed_volume(producer) / producer->volume <= MOST_REPEATS * (needed_volume(result) / result->volume)) continue;
        device->next_cut = p;
        return PIPE_ERROR_LIMIT;
    }
    return PIPE_OK;
}

/* Halves a tile until it fits, each time along the dimension that helps most. A trial draws nothing. */
static pipe_status run_tiles(struct call *call, int end, struct box tile, bool is_whole, bool is_trial)
{
    struct device *device = call->context->device;
    struct surface *surfaces = device->frame.surface, *surface = &surfaces[device->steps[end].surface];
    const bool fits = find_needs(call, end, &tile) == 0;
    for (int s = 0; is_whole && s < device->surface_count; s++) surfaces[s].volume = needed_volume(&surfaces[s]);
    if (fits) return is_trial ? check_repeats(device, end) : draw_tile(call, end, is_whole);
    /* Smaller tiles would spend most of their time on the margins that a chain's producers need. */
    const int64_t smallest = chain_length(device, end) > 1 ? device->limit / 4 : 1;
    double least = 0;
    int best = -1;
    for (int i = 0; i < surface->long_count; i++) {
        const int d = surface->long_dimension[i];
        if (tile.extent[d] <= (i < 2 ? smallest : 1)) continue;
        const struct box half = half_of(tile, d, false);
        const double excess = round(1e6 * find_needs(call, end, &half));
        if (best < 0 || excess < least || (excess == least && tile.extent[d] > tile.extent[best])) least = excess, best = d;
    }
    if (best < 0) return PIPE_ERROR_LIMIT;
    TRY(run_tiles(call, end, half_of(tile, best, false), false, is_trial));
    return run_tiles(call, end, half_of(tile, best, true), false, is_trial);
}

static pipe_status run_chain(struct call *call, int end, bool is_trial)
{
    const struct device *device = call->context->device;
    const struct box *whole = &device->frame.surface[device->steps[end].surface].whole;
    return whole->is_used ? run_tiles(call, end, *whole, true, is_trial) : PIPE_OK;
}

static void find_chains(struct device *device, const bool *is_cut)
{
    for (int p = device->step_count - 1; p >= 0; p--) {
        const struct step *step = &device->steps[p];
        bool is_end = step->on_cpu || is_cut[p] || device->frame.surface[step->surface].spec->is_wanted_on_host;
        int served = -1;
        for (int reader = p + 1; !is_end && reader < device->step_count; reader++) {
            if (!reads_surface(&device->steps[reader], step->surface)) continue;
            is_end = served >= 0 && served != device->chain_end[reader];
            served = device->chain_end[reader];
        }
        device->chain_end[p] = is_end || served < 0 ? p : served;
    }
}

/* Cuts chains until each has tiles that fit: at a producer that they would repeat, or else in the middle. */
static pipe_status plan_chains(struct call *call)
{
    struct device *device = call->context->device;
    bool is_cut[MOST_STEPS] = {false};
    find_chains(device, is_cut);
    for (int end = 0; end < device->step_count; end++) {
        device->next_cut = -1;
        if (device->steps[end].on_cpu || device->chain_end[end] != end || run_chain(call, end, true) == PIPE_OK) continue;
        int middle = -1, left = chain_length(device, end) / 2;
        if (left == 0) return give_up(device);
        while (left > 0) left -= device->chain_end[++middle] == end;
        is_cut[device->next_cut < 0 ? middle : device->next_cut] = true;
        find_chains(device, is_cut);
        end = -1;
    }
    return PIPE_OK;
}

/* Shaders use the caller's textures as they are if each holds a whole surface that is an input, or is drawn. */
static void prepare_surface(struct call *call, int s)
{
    struct device *device = call->context->device;
    struct surface *surface = &device->frame.surface[s];
    const struct surface_spec *spec = surface->spec;
    for (int d = 0; d < spec->dimensions; d++)
        if (d != spec->channel) surface->long_dimension[surface->long_count++] = d;
    surface->whole.is_used = !is_empty_box(surface, &surface->whole);
    if (surface->whole.is_used) surface->whole = joined(surface, &surface->whole, &surface->whole, true);
    surface->is_callers = spec->value[0].buffer < INPUTS;
    for (int p = 0; p < device->step_count; p++) surface->is_callers |= !device->steps[p].on_cpu && device->steps[p].surface == s;
    surface->is_callers &= surface->long_count == 2 && surface->long_dimension[1] == 1;
    for (int value = 0; value < spec->values; value++)
        surface->is_callers &= spec->value[value].buffer < ARRAYS && call->array[spec->value[value].buffer % ARRAYS].texture;
    surface->is_wide = spec->may_be_wide && !surface->is_callers && !device->draws_floats
                       && times_by(surface->whole.extent[0], surface->whole.extent[1]) >= FEWEST_WIDE_PIXELS;
    for (int value = 0; surface->is_callers && value < spec->values; value++) {
        surface->held = surface->stored;
        surface->texture[value] = &device->given[spec->value[value].buffer % ARRAYS];
        surface->atlas[value] = atlas_of(surface, value, &surface->held, device->limit);
    }
}

/* Lets go of whatever no later step uses. */
static void discard_the_past(struct call *call, int done)
{
    struct device *device = call->context->device;
    bool is_wanted[BUFFERS] = {false};
    for (int p = 0; p < device->step_count; p++)
        for (const struct binding *each = device->steps[p].bindings; each->access != END; each++)
            is_wanted[each->buffer] |= device->chain_end[p] > done;
    for (int id = FIRST_STAGE; id < BUFFERS; id++)
        if (!is_wanted[id]) discard_stage(call, id);
    for (int s = 0; s < device->surface_count; s++)
        if (!is_wanted[device->frame.surface[s].spec->value[0].buffer]) drop_textures(&device->frame.surface[s]);
}

/* Gives the surfaces, for the variant to set their boxes and strides. */
HELPER struct surface *declare_surfaces(struct call *call, const struct surface_spec *specs, int count)
{
    struct device *device = call->context->device;
    memset(&device->frame, 0, sizeof device->frame);
    for (int s = 0; s < count; s++) device->frame.surface[s].spec = &specs[s];
    device->surface_count = count;
    return device->frame.surface;
}

HELPER pipe_status run_steps(struct call *call, const struct step *steps, int count)
{
    struct device *device = call->context->device;
    device->steps = steps;
    device->step_count = count;
    for (int s = 0; s < device->surface_count; s++) prepare_surface(call, s);
    TRY(plan_chains(call));
    for (int p = 0; p < count; p++) {
        if (device->chain_end[p] != p) continue;
        TRY(steps[p].on_cpu ? steps[p].on_cpu(call) : run_chain(call, p, false));
        discard_the_past(call, p);
    }
    return PIPE_OK;
}

/* Starts again on the CPU if the shaders gave up. */
HELPER pipe_status or_else(struct call *call, pipe_status status, pipe_status (*fallback)(struct call *))
{
    if (!call->context->device->does_not_fit) return status;
    for (int id = FIRST_STAGE; id < BUFFERS; id++) discard_stage(call, id);
    return fallback(call);
}
