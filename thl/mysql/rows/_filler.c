/* Fills templates with the values of each row of an event. filler.py writes the operations, and has the twin in Python.
 *
 * Only the commonest values are written here. Any other goes to the Python function that comes with its operation.
 * `locate` checks that a value lies inside the data, and nothing else is read.
 */

#define Py_LIMITED_API 0x030b0000
#include <Python.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

enum { /* as in filler.py */
    END, TEXT, IF_NULL, IMAGE, CHANGED, CALL, SIGNED, UNSIGNED, DECIMAL, DATE, DATETIME, TIMESTAMP, QUOTED
};
enum { MOST_NUMBER_BYTES = 300 }; /* of a number or a time as text: a table map can claim 255 digits */

typedef struct { int prefix, size, nullable, changed; } Column;
typedef struct { int code, side, place, amount, scale; } Operation;
typedef struct { const uint8_t *prefix, *start, *end; } Value; /* all NULL for SQL's NULL */
typedef struct { char *start, *at, *end; } Text;

typedef struct {
    const Column *columns;
    Py_ssize_t width;
    const uint8_t *images[3]; /* where each starts, and where the last ends */
    Value *values;            /* of the first image, then of the second */
} Row;

static const uint32_t POWERS[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000, 1000000000};

static uint64_t little(const uint8_t *at, const uint8_t *end) {
    uint64_t number = 0;
    while (end > at) number = number << 8 | *--end;
    return number;
}

static uint64_t big(const uint8_t *at, const uint8_t *end) {
    uint64_t number = 0;
    while (at < end) number = number << 8 | *at++;
    return number;
}

/* Notes where an image's values lie. Returns its end, or NULL if it does not fit. */
static const uint8_t *locate(const Row *row, Value *values, const uint8_t *nulls, const uint8_t *end) {
    if (end - nulls < (row->width + 7) / 8) return NULL;
    const uint8_t *at = nulls + (row->width + 7) / 8;
    for (Py_ssize_t n = 0; n < row->width; n++) {
        Column column = row->columns[n];
        values[n] = (Value){NULL, NULL, NULL};
        if (column.nullable && nulls[n / 8] >> n % 8 & 1) continue;
        if (end - at < column.prefix) return NULL;
        const uint8_t *start = at + column.prefix;
        uint64_t size = column.prefix ? little(at, start) : (uint64_t)column.size;
        if (size > (uint64_t)(end - start)) return NULL;
        values[n] = (Value){at, start, start + size};
        at = start + size;
    }
    return at;
}

static int changed_as_expected(const Row *row) {
    for (Py_ssize_t n = 0; n < row->width; n++) {
        Value old = row->values[n], new = row->values[row->width + n];
        Py_ssize_t size = old.end - old.prefix; /* 0 only for a NULL */
        int differs = size != new.end - new.prefix || (size && memcmp(old.prefix, new.prefix, size));
        if (differs != row->columns[n].changed) return 0;
    }
    return 1;
}

/* Functions that take a Text and return an int give 0 once they have set an exception. */

static int reserve(Text *text, Py_ssize_t size) {
    if (text->end - text->at > size) return 1;
    Py_ssize_t used = text->at - text->start, room = used + used / 2 + size + 4096;
    char *start = PyMem_Realloc(text->start, room);
    if (!start) return PyErr_NoMemory(), 0;
    *text = (Text){start, start + used, start + room};
    return 1;
}

static int put(Text *text, const void *bytes, Py_ssize_t size) {
    if (!reserve(text, size)) return 0;
    if (size) memcpy(text->at, bytes, size);
    text->at += size;
    return 1;
}

static int put_object(Text *text, PyObject *object) {
    char *bytes;
    Py_ssize_t size;
    return object && !PyBytes_AsStringAndSize(object, &bytes, &size) && put(text, bytes, size);
}

/* The old values of the changed columns, as an image of only those. */
static int put_changed(Text *text, const Row *row) {
    Py_ssize_t count = 0;
    uint8_t nulls = 0;
    for (Py_ssize_t n = 0; n < row->width; n++) {
        if (!row->columns[n].changed) continue;
        nulls |= !row->values[n].start << count++ % 8;
        if (count % 8) continue;
        if (!put(text, &nulls, 1)) return 0;
        nulls = 0;
    }
    if (count % 8 && !put(text, &nulls, 1)) return 0;
    for (Py_ssize_t n = 0; n < row->width; n++) {
        Value old = row->values[n];
        if (row->columns[n].changed && !put(text, old.prefix, old.end - old.prefix)) return 0;
    }
    return 1;
}

/* The `write_` functions return the end of what they wrote, or NULL to leave the value to Python. */

static char *write_number(char *at, char before, uint64_t number, int least_digits) {
    char digits[20];
    int count = 0;
    do digits[count++] = '0' + number % 10;
    while ((number /= 10) || count < least_digits);
    if (before) *at++ = before;
    while (count) *at++ = digits[--count];
    return at;
}

static char *write_day(char *at, uint64_t year, int month, int day) {
    return write_number(write_number(write_number(at, 0, year, 4), '-', month, 2), '-', day, 2);
}

/* `fraction` has a byte for every two of its digits. */
static char *write_clock(char *at, int hour, int minute, int second, uint64_t fraction, int digits) {
    at = write_number(write_number(write_number(at, ' ', hour, 2), ':', minute, 2), ':', second, 2);
    return digits ? write_number(at, '.', digits % 2 ? fraction / 10 : fraction, digits) : at;
}

/* decimals.py describes the format. */
static char *write_decimal(char *at, const uint8_t *packed, int whole, int scale) {
    uint8_t invert = packed[0] & 0x80 ? 0 : 0xff, sign_bit = 0x80;
    if (invert) *at++ = '-';
    char *first = at;
    for (int is_whole = 1, left = whole; left || (is_whole && scale);) {
        if (!left) { /* the point */
            if (at == first) *at++ = '0';
            *at++ = '.';
            is_whole = 0, left = scale;
        }
        int digits = is_whole ? (left - 1) % 9 + 1 : left < 9 ? left : 9;
        uint32_t group = 0;
        for (int bytes = digits == 9 ? 4 : (digits + 1) / 2; bytes--; sign_bit = 0)
            group = group << 8 | (*packed++ ^ invert ^ sign_bit);
        if (group >= POWERS[digits]) return NULL;
        if (group || at != first) at = write_number(at, 0, group, at == first ? 1 : digits);
        left -= digits;
    }
    if (at == first) *at++ = '0';
    return at;
}

static char *write_value(char *at, Operation operation, Value value) {
    const uint8_t *start = value.start, *end = value.end;
    uint64_t n;
    struct tm utc;
    switch (operation.code) {
    case SIGNED:
        n = little(start, end);
        if (end[-1] < 0x80) return write_number(at, 0, n, 1);
        return write_number(at, '-', -n & (UINT64_MAX >> (64 - 8 * (end - start))), 1);
    case UNSIGNED:
        return write_number(at, 0, little(start, end), 1);
    case DECIMAL:
        return write_decimal(at, start, operation.amount - operation.scale, operation.scale);
    case DATE:
        n = little(start, end);
        return write_day(at, n >> 9, n >> 5 & 15, n & 31);
    case DATETIME:
        n = big(start, start + 5);
        at = write_day(at, (n >> 22 & 0x1ffff) / 13, (n >> 22 & 0x1ffff) % 13, n >> 17 & 31);
        return write_clock(at, n >> 12 & 31, n >> 6 & 63, n & 63, big(start + 5, end), operation.scale);
    case TIMESTAMP:
        n = big(start, start + 4);
        if (!n || n > INT32_MAX || !gmtime_r(&(time_t){n}, &utc)) return NULL;
        at = write_day(at, utc.tm_year + 1900, utc.tm_mon + 1, utc.tm_mday);
        return write_clock(at, utc.tm_hour, utc.tm_min, utc.tm_sec, big(start + 4, end), operation.scale);
    case QUOTED:
        for (*at++ = '\''; start < end; *at++ = *start++)
            if (*start < ' ' || *start > '~' || *start == '\'' || *start == '\\') return NULL;
        *at++ = '\'';
        return at;
    }
    return NULL;
}

static int put_value(Text *text, Operation operation, Value value, PyObject *function) {
    if (!value.start) return PyErr_SetString(PyExc_ValueError, "a value that cannot be NULL is NULL"), 0;
    if (!reserve(text, MOST_NUMBER_BYTES + (operation.code == QUOTED ? value.end - value.start : 0))) return 0;
    char *end = write_value(text->at, operation, value);
    if (end) return text->at = end, 1;
    PyObject *stored = PyBytes_FromStringAndSize((const char *)value.start, value.end - value.start);
    PyObject *literal = stored ? PyObject_CallFunctionObjArgs(function, stored, NULL) : NULL;
    int is_done = put_object(text, literal);
    Py_XDECREF(stored);
    Py_XDECREF(literal);
    return is_done;
}

/* A text for each END operation: in a tuple, unless there is only one. */
static PyObject *filled(const Row *row, const Operation *operations, PyObject *objects, Py_ssize_t parts, Text *text) {
    PyObject *found = parts > 1 ? PyTuple_New(parts) : NULL, *part;
    int is_well = found || parts == 1;
    for (Py_ssize_t n = 0, done = 0; is_well && done < parts; n++) {
        Operation operation = operations[n];
        Value value = row->values[operation.side * row->width + operation.place];
        const uint8_t *const *image = row->images + operation.side;
        switch (operation.code) {
        case END:
            part = PyBytes_FromStringAndSize(text->start, text->at - text->start);
            text->at = text->start;
            if (!found) return part;
            is_well = part && !PyTuple_SetItem(found, done++, part);
            break;
        case IF_NULL:
            if (value.start) break;
            is_well = put_object(text, PyTuple_GetItem(objects, n));
            n += operation.amount;
            break;
        case TEXT: is_well = put_object(text, PyTuple_GetItem(objects, n)); break;
        case IMAGE: is_well = put(text, image[0], image[1] - image[0]); break;
        case CHANGED: is_well = put_changed(text, row); break;
        default: is_well = put_value(text, operation, value, PyTuple_GetItem(objects, n));
        }
    }
    if (!is_well) Py_CLEAR(found);
    return found;
}

static PyObject *fill(PyObject *module, PyObject *arguments) {
    PyObject *columns, *operations, *objects, *data;
    Py_ssize_t sides, parts, start;
    if (!PyArg_ParseTuple(arguments, "SSO!nnSn", &columns, &operations, &PyTuple_Type, &objects, &sides, &parts, &data,
                          &start))
        return NULL;
    Row row = {(const Column *)PyBytes_AsString(columns), PyBytes_Size(columns) / sizeof(Column)};
    const uint8_t *at = (const uint8_t *)PyBytes_AsString(data), *end = at + PyBytes_Size(data);
    at = 0 <= start && start <= end - at ? at + start : NULL;
    if (!(row.values = PyMem_Calloc(2 * row.width, sizeof(Value)))) return PyErr_NoMemory();
    Text text = {NULL, NULL, NULL};
    PyObject *found = PyList_New(0);
    while (found) {
        row.images[0] = at;
        for (int side = 0; at && side < sides; side++)
            at = row.images[side + 1] = locate(&row, row.values + side * row.width, at, end);
        if (!at) {
            PyErr_SetString(PyExc_ValueError, "its images do not fit its length");
            Py_CLEAR(found);
        } else if (sides == 2 && !changed_as_expected(&row)) {
            Py_DECREF(found);
            found = PyList_New(0);
            break;
        } else {
            PyObject *item = filled(&row, (const Operation *)PyBytes_AsString(operations), objects, parts, &text);
            if (!item || PyList_Append(found, item)) Py_CLEAR(found);
            Py_XDECREF(item);
            if (at == end) break;
        }
    }
    PyMem_Free(row.values);
    PyMem_Free(text.start);
    return found;
}

static PyMethodDef functions[] = {{"fill", fill, METH_VARARGS, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_filler", NULL, -1, functions};

PyMODINIT_FUNC PyInit__filler(void) { return PyModule_Create(&definition); }
