/* The names of regions, counters and events, and the arguments that an event's format calls for. */
#define _GNU_SOURCE
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

enum { BUCKETS = 1 << 17, NO_PRECISION = -1, PRECISION_IS_PASSED = -2 };

enum type { CHAR, SHORT, INT, LONG, LONG_LONG, POINTER, DOUBLE, LONG_DOUBLE, TEXT };

struct parameter {
    enum type type;
    bool is_signed;
    int precision; /* Bounds a text, which then needs no NUL. */
};

struct name {
    int count; /* Of parameters. */
    struct parameter *parameters;
    size_t size;
    char text[]; /* As in `process.names`. */
};

/* Added to under the lock, and never changed. */
static struct name *_Atomic names[MOST_NAMES + 1];
static rgma_trace_id buckets[BUCKETS];
static size_t name_count, names_size;

static void publish(const struct name *name)
{
    uint64_t size = process->names_size;
    memcpy(process->names + size, name->text, name->size);
    atomic_store_explicit(&process->names_size, size + name->size, memory_order_release);
}

void publish_names(void)
{
    for (size_t id = 1; id <= name_count; id++)
        publish(names[id]);
}

/* Reads what follows a %, and returns what follows that, or NULL if it is not understood. */
static const char *parse_conversion(const char *at, struct parameter *parameters, int *count)
{
    static const struct parameter star = {INT, true, NO_PRECISION};
    struct parameter parameter = star;
    at += strspn(at, "-+ #0");
    if (*at == '*')
        parameters[(*count)++] = star;
    at += *at == '*' ? 1 : strspn(at, "0123456789");
    if (at[0] == '.' && at[1] == '*') {
        parameters[(*count)++] = star;
        parameter.precision = PRECISION_IS_PASSED;
        at += 2;
    } else if (*at == '.') {
        size_t digits = strspn(++at, "0123456789");
        parameter.precision = digits > 4 ? MOST_TEXT : digits ? atoi(at) : 0;
        at += digits;
    }
    const char *size = at;
    size_t letters = strspn(size, "hljztL");
    at += letters;
    if (!*at || letters > 2)
        return NULL;
    if (strchr("diouxX", *at)) {
        parameter.is_signed = *at == 'd' || *at == 'i';
        if (*size == 'h')
            parameter.type = letters == 2 ? CHAR : SHORT;
        else if (letters)
            parameter.type = letters == 2 || *size == 'j' || *size == 'L' ? LONG_LONG : LONG;
    } else if (strchr("fFeEgGaA", *at)) {
        parameter.type = *size == 'L' ? LONG_DOUBLE : DOUBLE;
    } else if (strchr("csp", *at) && !letters) {
        parameter.type = *at == 'c' ? CHAR : *at == 's' ? TEXT : POINTER;
        parameter.is_signed = false;
    } else {
        return NULL;
    }
    parameters[(*count)++] = parameter;
    return at + 1;
}

static void parse_format(struct name *name, const char *format)
{
    struct parameter parameters[MOST_ARGUMENTS + 3];
    int count = 0;
    for (const char *at = format; (at = strchr(at, '%'));) {
        at = at[1] == '%' ? at + 2 : parse_conversion(at + 1, parameters, &count);
        if (!at || count > MOST_ARGUMENTS) {
            rgma_trace_warn("Event %s is recorded without arguments, as its format has %s: %s", name->text,
                            at ? "too many" : "an unsupported conversion", format);
            return;
        }
    }
    size_t size = (size_t)count * sizeof *parameters;
    if (count && (name->parameters = malloc(size))) {
        memcpy(name->parameters, parameters, size);
        name->count = count;
    }
}

static rgma_trace_id add(const char *text, const char *format)
{
    static bool has_warned;
    size_t size = strlen(text) + strlen(format) + 2;
    bool fits = name_count < MOST_NAMES && size <= NAMES_BYTES - names_size;
    struct name *name = fits ? calloc(1, sizeof *name + size) : NULL;
    if (!name) {
        if (!has_warned)
            rgma_trace_warn("There is no room for the name %.80s, so its events have none. A process may "
                            "have %d names, of %d bytes in all.", text, MOST_NAMES, NAMES_BYTES);
        has_warned = true;
        return 0;
    }
    name->size = size;
    strcpy(stpcpy(name->text, text) + 1, format);
    parse_format(name, format);
    names[++name_count] = name;
    names_size += size;
    if (process)
        publish(name);
    return (rgma_trace_id)name_count;
}

static bool is_named(const struct name *name, const char *text, const char *format)
{
    return !strcmp(name->text, text) && !strcmp(name->text + strlen(text) + 1, format);
}

static uint32_t hashed(uint32_t hash, const char *text)
{
    while (*text)
        hash = (hash ^ (unsigned char)*text++) * 16777619; /* FNV-1a */
    return hash;
}

rgma_trace_id rgma_trace_event(const char *name, const char *format)
{
    if (!name)
        return 0;
    format = format ? format : "";
    uint32_t bucket = hashed(hashed(2166136261, name), format) % BUCKETS;
    lock();
    while (buckets[bucket] && !is_named(names[buckets[bucket]], name, format))
        bucket = (bucket + 1) % BUCKETS;
    rgma_trace_id id = buckets[bucket] ? buckets[bucket] : (buckets[bucket] = add(name, format));
    unlock();
    return id;
}

rgma_trace_id rgma_trace_region(const char *name)
{
    return rgma_trace_event(name, "");
}

rgma_trace_id rgma_trace_counter(const char *name)
{
    return rgma_trace_event(name, "");
}

static int64_t next_integer(const struct parameter *parameter, va_list *arguments)
{
#define NEXT(passed, type) \
    (parameter->is_signed ? (int64_t)(signed type)va_arg(*arguments, passed) \
                          : (int64_t)(unsigned type)va_arg(*arguments, passed))
    switch (parameter->type) {
    case CHAR: return NEXT(int, char);
    case SHORT: return NEXT(int, short);
    case INT: return NEXT(int, int);
    case LONG: return NEXT(long, long);
    case LONG_LONG: return NEXT(long long, long long);
    default: return (int64_t)(uintptr_t)va_arg(*arguments, void *);
    }
#undef NEXT
}

static char *pack(char *end, char type, const void *value, size_t size)
{
    *end = type;
    return mempcpy(end + 1, value, size);
}

void rgma_trace_emit(int event, ...)
{
    if (!rgma_trace_is_on())
        return;
    const struct name *name = event > 0 && event <= MOST_NAMES ? names[event] : NULL;
    char packed[MOST_PACKED], *end = packed;
    packed[0] = 0;
    int64_t integer = 0;
    va_list arguments;
    va_start(arguments, event);
    for (int i = 0; name && i < name->count; i++) {
        const struct parameter *parameter = &name->parameters[i];
        if (parameter->type == TEXT) {
            const char *text = va_arg(arguments, const char *);
            text = text ? text : "(null)";
            int64_t most = parameter->precision == PRECISION_IS_PASSED ? integer : parameter->precision;
            most = most < 0 || most > MOST_TEXT ? MOST_TEXT : most;
            uint16_t length = (uint16_t)strnlen(text, (size_t)most);
            end = mempcpy(pack(end, 's', &length, sizeof length), text, length);
        } else if (parameter->type == DOUBLE || parameter->type == LONG_DOUBLE) {
            double real = parameter->type == DOUBLE ? va_arg(arguments, double)
                                                    : (double)va_arg(arguments, long double);
            end = pack(end, 'f', &real, sizeof real);
        } else {
            integer = next_integer(parameter, &arguments);
            end = pack(end, parameter->is_signed ? 'i' : 'u', &integer, sizeof integer);
        }
    }
    va_end(arguments);
    rgma_trace_emit_packed(name ? (rgma_trace_id)event : 0, packed, (size_t)(end - packed));
}
