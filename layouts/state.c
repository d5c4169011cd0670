#include "layouts/state.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/text.h"
#include "layouts/kind.h"
#include "layouts/message.h"

#define NO_NAMING UINT32_MAX

static enum state_cut factored_cut(enum role_factor factor, struct shape shape, struct shape weight)
{
    bool lacks = shape.ndim + 1 == weight.ndim;
    uint32_t reduced = weight.ndim - (factor == ROLE_BY_ROWS ? 1 : 2);

    if (weight.ndim < 2 || !(lacks || shape.ndim == weight.ndim))
        return STATE_WHOLE;
    for (uint32_t i = 0; i < shape.ndim; i++) {
        uint64_t expected = weight.dims[i + (lacks && i >= reduced)];

        if (shape.dims[i] != (!lacks && i == reduced ? 1 : expected))
            return STATE_WHOLE;
    }
    if (factor == ROLE_BY_ROWS)
        return lacks ? STATE_LACKS_LAST : STATE_ONE_IN_LAST;
    return lacks ? STATE_LACKS_NEXT_TO_LAST : STATE_ONE_IN_NEXT_TO_LAST;
}

/* Both shapes are whole, or both are pieces'. `weight` is NULL if the model lacks it. */
static enum state_cut cut_by_shapes(struct role role, struct shape shape,
                                    const struct tensor *weight)
{
    if (role.kind == ROLE_STEP_COUNTER || shape.ndim == 0)
        return STATE_WHOLE;
    if (role.factor != ROLE_UNFACTORED)
        return weight ? factored_cut(role.factor, shape, weight->shape) : STATE_WHOLE;
    return !weight || shape_equal(shape, weight->shape) ? STATE_AS_WEIGHT : STATE_WHOLE;
}

/* A strategy lists its job's weights, so a prefix before a listed name needs no other evidence. */
static struct role role_under(const struct layout *layout, const char *name,
                              struct role_lookup lookup)
{
    struct role role = role_of(name, lookup);
    struct role presumed;

    if (role.weight_size > 0 || layout->name_count == 0)
        return role;
    presumed = role_of(name, role_lookup_any());
    if (presumed.weight_start > 0 && name[presumed.weight_start - 1] == '.' &&
        layout_names(layout, name + presumed.weight_start, presumed.weight_size))
        return presumed;
    return role;
}

static int link_by_role(struct role role, const char *name, enum state_cut cut, struct arena *arena,
                        struct state_link *out, struct error *err)
{
    char text[ROLE_NAME_SIZE];
    const char *weight = role_weight_name(role, name, text);

    *out = (struct state_link){0};
    if (!weight)
        return 0;
    *out = (struct state_link){cut, arena_strdup(arena, weight, err), false};
    return out->weight ? 0 : -1;
}

int state_link_by_name(const char *name, struct role_lookup lookup, struct arena *arena,
                       struct state_link *out, struct error *err)
{
    return link_by_role(role_of(name, lookup), name, STATE_AS_WEIGHT, arena, out, err);
}

static size_t naming_size(const struct state_naming *naming)
{
    return strlen(naming->prefix) + strlen(naming->suffix);
}

static bool has_naming(const char *name, const struct state_naming *naming)
{
    return text_starts_with(name, naming->prefix) && text_ends_with(name, naming->suffix) &&
           strlen(name) > naming_size(naming);
}

/* The first of the longest namings that fit the name, or NO_NAMING. */
static uint32_t find_naming(const struct job_state *job, const char *name)
{
    uint32_t best = NO_NAMING;

    for (uint32_t i = 0; i < job->naming_count; i++)
        if (has_naming(name, &job->namings[i]) &&
            (best == NO_NAMING || naming_size(&job->namings[i]) > naming_size(&job->namings[best])))
            best = i;
    return best;
}

static int compare_exceptions(const void *left, const void *right)
{
    return strcmp(((const struct state_exception *)left)->name,
                  ((const struct state_exception *)right)->name);
}

static struct state_exception usual_reading(const struct job_state *job, const char *name)
{
    uint32_t naming = find_naming(job, name);

    if (naming >= job->naming_count)
        return (struct state_exception){name, STATE_UNRELATED, NO_NAMING};
    return (struct state_exception){name, job->namings[naming].cut, naming};
}

static int link_as_learned(const struct job_state *job, const char *name, struct arena *arena,
                           struct state_link *out, struct error *err)
{
    struct state_exception reading = usual_reading(job, name);
    const struct state_exception *exception = NULL;
    const struct state_naming *naming;

    if (reading.naming != NO_NAMING && job->exception_count > 0)
        exception = bsearch(&reading, job->exceptions, job->exception_count, sizeof reading,
                            compare_exceptions);
    if (exception)
        reading = *exception;
    *out = (struct state_link){.cut = reading.cut, .observed = reading.cut != STATE_UNRELATED};
    if (reading.cut == STATE_UNRELATED)
        return 0;
    naming = &job->namings[reading.naming];
    out->weight = name + strlen(naming->prefix);
    if (*naming->scope || *naming->suffix)
        out->weight = arena_format(arena, err, "%s%.*s", naming->scope,
                                   (int)(strlen(name) - naming_size(naming)), out->weight);
    return out->weight ? 0 : -1;
}

int state_link_find(const struct layout *layout, const char *name, struct shape shape,
                    const struct tensor *weight, struct arena *arena, struct state_link *out,
                    struct error *err)
{
    struct role role;

    if (layout->job_state.known)
        return link_as_learned(&layout->job_state, name, arena, out, err);
    if (weight) {
        role = role_of(name, role_lookup_any());
        *out = (struct state_link){cut_by_shapes(role, shape, weight), weight->name, false};
        return 0;
    }
    role = role_under(layout, name, (struct role_lookup){0});
    return link_by_role(role, name,
                        has_one_element(shape) ? STATE_WHOLE : cut_by_shapes(role, shape, NULL),
                        arena, out, err);
}

static bool is_text(const char *text, const char *start, size_t size)
{
    return strncmp(text, start, size) == 0 && text[size] == '\0';
}

/* Sets reading->naming to the naming of a tensor with that role, which is added if it is new. */
static int add_naming(struct layout *layout, struct role role, struct state_exception *reading,
                      struct error *err)
{
    struct job_state *job = &layout->job_state;
    const char *suffix = reading->name + role.weight_start + role.weight_size;
    const char *scope = role.weight_scope ? role.weight_scope : "";
    struct state_naming *naming;

    for (reading->naming = 0; reading->naming < job->naming_count; reading->naming++) {
        naming = &job->namings[reading->naming];
        if (is_text(naming->prefix, reading->name, role.weight_start) &&
            strcmp(naming->suffix, suffix) == 0 && strcmp(naming->scope, scope) == 0)
            return 0;
    }
    if (arena_reserve(&layout->arena, &job->namings, &job->naming_capacity, job->naming_count + 1,
                      sizeof *job->namings, err) < 0)
        return -1;
    naming = &job->namings[job->naming_count++];
    naming->prefix = arena_copy(&layout->arena, reading->name, role.weight_start, err);
    naming->suffix = arena_strdup(&layout->arena, suffix, err);
    naming->scope = scope;
    naming->cut = reading->cut;
    return naming->prefix && naming->suffix ? 0 : -1;
}

static int add_exception(struct layout *layout, struct state_exception reading, struct error *err)
{
    struct job_state *job = &layout->job_state;

    reading.name = arena_strdup(&layout->arena, reading.name, err);
    if (!reading.name || arena_reserve(&layout->arena, &job->exceptions, &job->exception_capacity,
                                       job->exception_count + 1, sizeof *job->exceptions, err) < 0)
        return -1;
    job->exceptions[job->exception_count++] = reading;
    return 0;
}

static void finish_learning(struct job_state *job)
{
    if (job->exception_count > 0)
        qsort(job->exceptions, job->exception_count, sizeof *job->exceptions, compare_exceptions);
    job->known = true;
}

static int read_sample(struct layout *layout, const struct layout_job *job,
                       const struct table *names, const struct tensor *sample,
                       struct state_exception *out, struct error *err)
{
    struct role role = role_under(layout, sample->name, role_lookup_in(names));
    char text[ROLE_NAME_SIZE];
    const char *weight_name = role_weight_name(role, sample->name, text);
    const struct tensor *weight = NULL;
    size_t index;

    *out = (struct state_exception){sample->name, STATE_UNRELATED, NO_NAMING};
    if (!weight_name)
        return 0;
    if (table_get_text(names, weight_name, &index))
        weight = &job->samples[index];
    out->cut = cut_by_shapes(role, sample->shape, weight);
    if (layout->ops->observe && role.kind != ROLE_STEP_COUNTER && role.factor == ROLE_UNFACTORED)
        out->cut = layout->ops->observe(layout, sample, weight);
    return add_naming(layout, role, out, err);
}

static int read_samples(struct layout *layout, const struct layout_job *job, struct table *names,
                        struct state_exception *readings, struct error *err)
{
    for (size_t i = 0; i < job->sample_count; i++)
        if (table_put_text(names, job->samples[i].name, i, err) < 0)
            return -1;
    for (size_t i = 0; i < job->sample_count; i++)
        if (read_sample(layout, job, names, &job->samples[i], &readings[i], err) < 0)
            return -1;
    for (size_t i = 0; i < job->sample_count; i++) {
        struct state_exception usual = usual_reading(&layout->job_state, readings[i].name);

        if ((usual.cut != readings[i].cut || usual.naming != readings[i].naming) &&
            add_exception(layout, readings[i], err) < 0)
            return -1;
    }
    return 0;
}

int state_learn(struct layout *layout, const struct layout_job *job, struct error *err)
{
    struct table names = {0};
    struct arena scratch = {0};
    struct state_exception *readings =
        arena_alloc(&scratch, job->sample_count, sizeof *readings, err);
    int rc;

    layout->job_state = (struct job_state){0};
    rc = readings ? read_samples(layout, job, &names, readings, err) : -1;
    if (rc == 0)
        finish_learning(&layout->job_state);
    table_release(&names);
    arena_release(&scratch);
    return rc;
}

int state_store(const struct layout *layout, struct arena *arena, StoredLayout__Layout *out,
                struct error *err)
{
    const struct job_state *job = &layout->job_state;

    out->has_reading = !job->first_reading;
    out->reading =
        job->known ? STORED_LAYOUT__READING__AS_RECORDED : STORED_LAYOUT__READING__UNFITTED;
    out->n_namings = job->first_reading ? 0 : job->naming_count;
    out->namings = message_array(&stored_layout__naming__descriptor, out->n_namings, arena, err);
    out->n_exceptions = job->exception_count;
    out->exceptions =
        message_array(&stored_layout__exception__descriptor, out->n_exceptions, arena, err);
    if (!out->namings || !out->exceptions)
        return -1;
    for (size_t i = 0; i < out->n_namings; i++) {
        out->namings[i]->prefix = (char *)job->namings[i].prefix;
        out->namings[i]->suffix = (char *)job->namings[i].suffix;
        out->namings[i]->scope = (char *)job->namings[i].scope;
        out->namings[i]->cut = job->namings[i].cut;
    }
    for (size_t i = 0; i < out->n_exceptions; i++) {
        const struct state_exception *exception = &job->exceptions[i];

        out->exceptions[i]->name = (char *)exception->name;
        out->exceptions[i]->cut = exception->cut;
        out->exceptions[i]->has_naming = !job->first_reading && exception->naming != NO_NAMING;
        out->exceptions[i]->naming = exception->naming;
    }
    return 0;
}

/* The namings that a strategy with no recorded ones implies. This is a stored format: it must
 * never change. */
static int restore_first_reading(struct layout *layout, struct error *err)
{
    static const char *const prefixes[] = {
        "accu_grads.",   "accum.",  "accum_update.", "adam_m.",         "adam_v.",
        "ax.",           "ax_.",    "exp_avg.",      "exp_avg_sq.",     "exp_inf.",
        "lamb_m.",       "lamb_v.", "linear.",       "max_exp_avg_sq.", "mean_grad.",
        "mean_square.",  "moment.", "moment1.",      "moment2.",        "moments.",
        "momentum_buf.", "prev.",   "stat.",         "step_size.",      "vhat.",
    };
    struct job_state *job = &layout->job_state;

    job->first_reading = true;
    job->naming_count = layout->kind == LAYOUT_STRATEGY ? COUNT_OF(prefixes) : 0;
    job->namings = arena_alloc(&layout->arena, job->naming_count, sizeof *job->namings, err);
    for (size_t i = 0; job->namings && i < job->naming_count; i++)
        job->namings[i] = (struct state_naming){prefixes[i], "", "",
                                                i == 0 ? STATE_UNOPTIMIZED : STATE_AS_WEIGHT};
    return job->namings ? 0 : -1;
}

static int restore_namings(struct layout *layout, const StoredLayout__Layout *stored,
                           struct error *err)
{
    struct job_state *job = &layout->job_state;

    job->namings = arena_alloc(&layout->arena, stored->n_namings, sizeof *job->namings, err);
    if (!job->namings)
        return -1;
    for (size_t i = 0; i < stored->n_namings; i++) {
        const StoredLayout__Naming *from = stored->namings[i];
        struct state_naming *naming = &job->namings[job->naming_count++];

        if (from->cut >= STATE_CUT_COUNT)
            return layout_undecodable(err);
        naming->cut = (enum state_cut)from->cut;
        naming->prefix = arena_strdup(&layout->arena, from->prefix, err);
        naming->suffix = arena_strdup(&layout->arena, from->suffix, err);
        naming->scope = arena_strdup(&layout->arena, from->scope, err);
        if (!naming->prefix || !naming->suffix || !naming->scope)
            return -1;
    }
    return 0;
}

int state_restore(struct layout *layout, const StoredLayout__Layout *stored, struct error *err)
{
    struct job_state *job = &layout->job_state;

    if (stored->has_reading && stored->reading == STORED_LAYOUT__READING__UNFITTED)
        return 0;
    if (stored->has_reading && stored->reading != STORED_LAYOUT__READING__AS_RECORDED)
        return layout_undecodable(err);
    if ((stored->has_reading ? restore_namings(layout, stored, err)
                             : restore_first_reading(layout, err)) < 0)
        return -1;
    for (size_t i = 0; i < stored->n_exceptions; i++) {
        const StoredLayout__Exception *from = stored->exceptions[i];
        uint32_t naming = from->has_naming ? from->naming : find_naming(job, from->name);
        bool named = naming < job->naming_count && has_naming(from->name, &job->namings[naming]);

        if (from->cut >= STATE_CUT_COUNT || (from->cut != STATE_UNRELATED && !named))
            return layout_undecodable(err);
        if (from->cut == STATE_UNRELATED)
            naming = NO_NAMING;
        if (add_exception(layout, (struct state_exception){from->name, from->cut, naming}, err) < 0)
            return -1;
    }
    finish_learning(job);
    return 0;
}
