/* The C API of gpushim, and the only way into its core. Every function may be called from any thread.
 *
 * Where one release is preloaded and another is linked or imported, the first loaded serves both. So functions and
 * fields are only ever added, and gpushim_api_version() says which are there. */
#ifndef GPUSHIM_H
#define GPUSHIM_H

/* NOLINTBEGIN(modernize-*): this is C */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPUSHIM_API_VERSION 1

typedef enum gpushim_type {
  GPUSHIM_NULL,
  GPUSHIM_BOOLEAN,
  GPUSHIM_INTEGER,
  GPUSHIM_STRING,
  GPUSHIM_LIST,
  GPUSHIM_RECORD
} gpushim_type;

/* A node of a read-only tree that has the shape, and the field names, of gpushim's JSON. Strings are valid UTF-8. */
typedef struct gpushim_value {
  gpushim_type type;
  const char* name;                  /* when this is a field of a record; otherwise NULL */
  int64_t integer;                   /* of an integer, or 0 or 1 for a boolean */
  const char* string;                /* of a string; otherwise NULL */
  size_t count;                      /* of a list's or a record's items */
  const struct gpushim_value* items; /* an array */
} gpushim_value;

/* The core's GPUSHIM_API_VERSION. A binding calls this when it is loaded, which is when bad-option and late-attach are
 * raised in a process that has not yet used CUDA through gpushim. */
int gpushim_api_version(void);

/* The next four return a tree to pass to gpushim_free(), or NULL when memory has run out. Each finding, and the report,
 * has a field "text" besides those of its JSON: the form that people read. */

/* A list of the findings so far. */
const gpushim_value* gpushim_findings(void);

/* A record: version, findings, coverage, driver, devices, images, allocator and options. */
const gpushim_value* gpushim_report(void);

/* A list of the `error` findings and failed launches that have arisen since the last check. It is empty when all is
 * well. */
const gpushim_value* gpushim_check(void);

/* Sets options. `settings` holds a name, a value, a name, a value and so on, and ends with NULL. Names are those of
 * `gpushim run`'s flags, such as "retry"; an empty value restores the default. "children" set to "on" also passes the
 * preload and all options, now and as they change, to processes started later; that calls setenv(), so no other thread
 * may be reading the environment.
 *
 * {"shown", CODE, NULL} is no option. It says that the caller has shown the user a finding with that code, so the core
 * prints none when the job exits. The answer's "printed" lists the "text" of those that are on stderr already, and
 * its "command" is null.
 *
 * Gives a record. If it has "error", a string, nothing was changed. Otherwise "environment" is a record of the
 * variables that were set, for a language that keeps its own copy of them; "enabled" is false under GPUSHIM=off, where
 * options have no effect; "locate" is that option; "options" is as in the report; and "command" is the path of a
 * `gpushim` executable that is safe to run, or null. `settings` may be NULL, which is like an empty list but skips
 * the search for "command", leaving it null. */
const gpushim_value* gpushim_configure(const char* const* settings);

/* A record's field, or NULL when there is none or `record` is NULL. */
const gpushim_value* gpushim_get(const gpushim_value* record, const char* name);

/* Frees a whole tree, given its root or NULL. */
void gpushim_free(const gpushim_value* root);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
