/* The loops of ordinary.py, in C. That file says what they do, and is used where this one was not compiled.
 *
 * Every read of an event follows a check of its length. Whatever is rare is left to the same Python helpers.
 */

#define Py_LIMITED_API 0x030b0000
#include <Python.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { /* as in codes.py */
    QUERY = 2, XID = 16, TABLE_MAP = 19, WRITE_ROWS_V1 = 23, UPDATE_ROWS_V1 = 24, DELETE_ROWS_V1 = 25,
    ROWS_QUERY = 29, WRITE_ROWS = 30, UPDATE_ROWS = 31, DELETE_ROWS = 32, GTID = 33, ANONYMOUS_GTID = 34,
    PARTIAL_UPDATE_ROWS = 39, TAGGED_GTID = 42, ANNOTATE_ROWS = 160, MARIADB_GTID = 162,
};
enum { KIND_AT = 4, SERVER_AT = 5, SIZE_AT = 9, END_AT = 13, BODY_AT = 19 }; /* in every event */
enum { TABLE_ID_BYTES = 6, FLAGS_AT = 25, DATA_AT = 27 };                    /* in table maps and rows */
enum { UUID_AT = 20, NUMBER_AT = 36, COMMIT_TIME_AT = 61 };                  /* in MySQL's GTIDs */
enum { SESSION_AT = 27 };                                                    /* in queries */
enum { CHECKSUM_BYTES = 4, CHANGE_OVERHEAD = 100, CRC_OF_INTACT = 0x2144DF1C };
enum { FAILED = -1, NOT_ORDINARY = 0, TAKEN = 1 };

static PyObject *Event, *Rows, *CommitClock, *time_of, *crc32, *struct_error;
static PyObject *parse_mysql_gtid, *parse_mariadb_gtid, *query_text, *annotation_text;

typedef struct {
    PyObject *object;
    const unsigned char *bytes;
    Py_ssize_t length;
} Raw;

typedef struct {
    long long seqno, offset, room, fragment_bytes, total;
    PyObject *epoch, *source_id, *file, *table_of, *clock; /* borrowed */
    PyObject *events, *tables, *changes, *queries;
    PyObject *gtid, *begin, *known_begin, *next_query; /* each may be NULL */
    int has_begun;
    long long start, began, thread_id, committed_us, size;
} Reader;

static long long number(const Raw *raw, int at, int size) {
    uint64_t value = 0;
    while (size--) value = value << 8 | raw->bytes[at + size];
    return (long long)value;
}

/* The event from `at` up to its checksum. */
static PyObject *rest(const Raw *raw, Py_ssize_t at) {
    Py_ssize_t size = raw->length - CHECKSUM_BYTES - at;
    return PyBytes_FromStringAndSize(size > 0 ? (const char *)raw->bytes + at : "", size > 0 ? size : 0);
}

/* This and `append` take over the reference to their last argument, which is NULL after an error. */
static PyObject *named_tuple(PyObject *type, PyObject *arguments) {
    if (!arguments) return NULL;
    PyObject *made = ((newfunc)PyType_GetSlot(&PyTuple_Type, Py_tp_new))((PyTypeObject *)type, arguments, NULL);
    Py_DECREF(arguments);
    return made;
}

static int append(PyObject *list, PyObject *item) {
    int failed = !item || PyList_Append(list, item) < 0;
    Py_XDECREF(item);
    return failed ? FAILED : TAKEN;
}

static void replace(PyObject **place, PyObject *value) {
    PyObject *old = *place;
    *place = value;
    Py_XDECREF(old);
}

static int on_mysql_gtid(Reader *reader, const Raw *raw) {
    if (raw->bytes[KIND_AT] != TAGGED_GTID && raw->length >= COMMIT_TIME_AT + 8 && number(raw, NUMBER_AT, 8) > 0) {
        char text[64], *at = text;
        for (int n = 0; n < 16; n++) {
            if (n == 4 || n == 6 || n == 8 || n == 10) *at++ = '-';
            *at++ = "0123456789abcdef"[raw->bytes[UUID_AT + n] >> 4];
            *at++ = "0123456789abcdef"[raw->bytes[UUID_AT + n] & 15];
        }
        snprintf(at, sizeof text - (at - text), ":%lld", number(raw, NUMBER_AT, 8));
        reader->committed_us = number(raw, COMMIT_TIME_AT, 8) & ((1LL << 55) - 1);
        return (reader->gtid = PyUnicode_FromString(text)) ? TAKEN : FAILED;
    }
    PyObject *gtid, *time, *parsed = PyObject_CallFunctionObjArgs(parse_mysql_gtid, raw->object, NULL);
    int result = FAILED, overflow = 0;
    if (parsed && PyArg_ParseTuple(parsed, "UO!", &gtid, &PyLong_Type, &time)) {
        reader->gtid = Py_NewRef(gtid);
        reader->committed_us = PyLong_AsLongLongAndOverflow(time, &overflow);
        result = overflow ? NOT_ORDINARY : TAKEN;
    }
    Py_XDECREF(parsed);
    return result;
}

static int begin_at(Reader *reader, const Raw *raw) {
    long long end = number(raw, END_AT, 4);
    reader->start = end ? end - number(raw, SIZE_AT, 4) : reader->offset;
    reader->began = number(raw, 0, 4);
    reader->has_begun = 1;
    return TAKEN;
}

static int on_mariadb_gtid(Reader *reader, const Raw *raw) {
    PyObject *gtid, *parsed = PyObject_CallFunctionObjArgs(parse_mariadb_gtid, raw->object, NULL);
    int is_begin, result = FAILED;
    if (parsed && PyArg_ParseTuple(parsed, "Up", &gtid, &is_begin)) {
        reader->gtid = Py_NewRef(gtid);
        reader->thread_id = reader->committed_us = 0;
        result = is_begin ? begin_at(reader, raw) : NOT_ORDINARY;
    }
    Py_XDECREF(parsed);
    return result;
}

static int on_query(Reader *reader, const Raw *raw) {
    PyObject *known = reader->known_begin;
    if (raw->length < SESSION_AT + CHECKSUM_BYTES) return NOT_ORDINARY;
    if (!known || PyBytes_Size(known) != raw->length
        || memcmp(PyBytes_AsString(known) + SESSION_AT, raw->bytes + SESSION_AT,
                  raw->length - SESSION_AT - CHECKSUM_BYTES)) {
        PyObject *text = PyObject_CallFunction(query_text, "Oi", raw->object, CHECKSUM_BYTES);
        if (!text) return FAILED;
        int is_begin = PyBytes_Check(text) && PyBytes_Size(text) == 5 && !memcmp(PyBytes_AsString(text), "BEGIN", 5);
        Py_DECREF(text);
        if (!is_begin) return NOT_ORDINARY;
        replace(&reader->known_begin, Py_NewRef(raw->object));
    }
    reader->begin = Py_NewRef(raw->object);
    reader->thread_id = number(raw, BODY_AT, 4);
    return begin_at(reader, raw);
}

static int on_table_map(Reader *reader, const Raw *raw) {
    if (raw->length < BODY_AT + TABLE_ID_BYTES) return NOT_ORDINARY;
    PyObject *map = rest(raw, BODY_AT + TABLE_ID_BYTES);
    PyObject *table = map ? PyObject_CallFunctionObjArgs(reader->table_of, map, NULL) : NULL;
    PyObject *id = table ? PyLong_FromLongLong(number(raw, BODY_AT, TABLE_ID_BYTES)) : NULL;
    int failed = !id || PyDict_SetItem(reader->tables, id, table) < 0;
    Py_XDECREF(map);
    Py_XDECREF(table);
    Py_XDECREF(id);
    return failed ? FAILED : TAKEN;
}

static int on_annotation(Reader *reader, const Raw *raw) {
    replace(&reader->next_query, PyObject_CallFunction(annotation_text, "Oi", raw->object, CHECKSUM_BYTES));
    return reader->next_query ? TAKEN : FAILED;
}

static int on_rows(Reader *reader, const Raw *raw, int action) {
    if (raw->length < DATA_AT + 2) return NOT_ORDINARY;
    PyObject *id = PyLong_FromLongLong(number(raw, BODY_AT, TABLE_ID_BYTES));
    if (!id) return FAILED;
    PyObject *table = PyDict_GetItem(reader->tables, id);
    Py_DECREF(id);
    if (!table) return NOT_ORDINARY;
    if (reader->next_query && PyBytes_Size(reader->next_query) > 0) {
        reader->size += PyBytes_Size(reader->next_query);
        PyObject *query = Py_BuildValue("nO", PyList_Size(reader->changes), reader->next_query);
        if (append(reader->queries, query) == FAILED) return FAILED;
    }
    Py_CLEAR(reader->next_query);
    PyObject *data = rest(raw, DATA_AT + (raw->bytes[KIND_AT] >= WRITE_ROWS ? number(raw, DATA_AT, 2) : 0));
    if (!data) return FAILED;
    reader->size += PyBytes_Size(data) + CHANGE_OVERHEAD;
    PyObject *fields = Py_BuildValue(
        "((OiLLNL))", table, action, number(raw, FLAGS_AT, 2), number(raw, 0, 4), data, number(raw, SIZE_AT, 4));
    return append(reader->changes, named_tuple(Rows, fields));
}

static PyObject *commit_time(Reader *reader, long long timestamp) {
    if (reader->committed_us) return PyFloat_FromDouble(reader->committed_us / 1e6);
    if (reader->begin) return PyObject_CallFunction(time_of, "OLO", reader->clock, timestamp, reader->begin);
    return PyObject_CallFunction(time_of, "OLy", reader->clock, timestamp, "");
}

static int on_commit(Reader *reader, const Raw *raw) {
    if (reader->size >= reader->fragment_bytes || reader->offset >= 1LL << 31) return NOT_ORDINARY;
    long long timestamp = number(raw, 0, 4);
    reader->offset = number(raw, END_AT, 4);
    PyObject *time = commit_time(reader, timestamp);
    if (!time) return FAILED;
    PyObject *fields = Py_BuildValue(
        "((LiOONOLOLLLiONOLN))", reader->seqno, 0, Py_True, reader->epoch, time, reader->source_id,
        number(raw, SERVER_AT, 4), reader->file, reader->start, reader->offset, timestamp - reader->began, -1,
        reader->gtid, PyList_AsTuple(reader->changes), Py_None, reader->thread_id, PyList_AsTuple(reader->queries));
    if (append(reader->events, named_tuple(Event, fields)) == FAILED) return FAILED;
    reader->seqno++;
    reader->total += reader->size + CHANGE_OVERHEAD;
    reader->size = reader->has_begun = 0;
    Py_CLEAR(reader->gtid);
    Py_CLEAR(reader->begin);
    Py_CLEAR(reader->next_query);
    PyDict_Clear(reader->tables);
    if (PyList_SetSlice(reader->changes, 0, PY_SSIZE_T_MAX, NULL) < 0) return FAILED;
    return PyList_SetSlice(reader->queries, 0, PY_SSIZE_T_MAX, NULL) < 0 ? FAILED : TAKEN;
}

static int on_event(Reader *reader, PyObject *object) {
    Raw raw = {object};
    if (PyBytes_AsStringAndSize(object, (char **)&raw.bytes, &raw.length) < 0) return FAILED;
    if (raw.length < BODY_AT) return NOT_ORDINARY;
    PyObject *checksum = PyObject_CallFunctionObjArgs(crc32, object, NULL);
    if (!checksum) return FAILED;
    int is_intact = PyLong_AsUnsignedLongMask(checksum) == CRC_OF_INTACT, kind = raw.bytes[KIND_AT];
    Py_DECREF(checksum);
    if (!is_intact) return NOT_ORDINARY;
    if (!reader->gtid) {
        if (kind == GTID || kind == ANONYMOUS_GTID || kind == TAGGED_GTID) return on_mysql_gtid(reader, &raw);
        return kind == MARIADB_GTID ? on_mariadb_gtid(reader, &raw) : NOT_ORDINARY;
    }
    if (!reader->has_begun) return kind == QUERY ? on_query(reader, &raw) : NOT_ORDINARY;
    switch (kind) { /* the actions are those of events.py */
        case TABLE_MAP: return on_table_map(reader, &raw);
        case WRITE_ROWS: case WRITE_ROWS_V1: return on_rows(reader, &raw, 0);
        case UPDATE_ROWS: case UPDATE_ROWS_V1: return on_rows(reader, &raw, 1);
        case DELETE_ROWS: case DELETE_ROWS_V1: return on_rows(reader, &raw, 2);
        case PARTIAL_UPDATE_ROWS: return on_rows(reader, &raw, 3);
        case ROWS_QUERY: case ANNOTATE_ROWS: return on_annotation(reader, &raw);
        case XID: return on_commit(reader, &raw);
        default: return NOT_ORDINARY;
    }
}

/* Whether the error is one of a damaged event, which the handlers will meet again and put into words. */
static int is_damage(void) {
    return PyErr_ExceptionMatches(PyExc_ValueError) || PyErr_ExceptionMatches(PyExc_LookupError)
           || PyErr_ExceptionMatches(struct_error);
}

static PyObject *read_ordinary(PyObject *module, PyObject *arguments) {
    Reader r = {0};
    PyObject *raw_events;
    Py_ssize_t first;
    if (!PyArg_ParseTuple(arguments, "On(LOOOLLL)OO", &raw_events, &first, &r.seqno, &r.epoch, &r.source_id, &r.file,
                          &r.offset, &r.room, &r.fragment_bytes, &r.table_of, &r.clock))
        return NULL;
    Py_ssize_t count = PySequence_Size(raw_events);
    int is_ready = count >= 0 && (r.events = PyList_New(0)) && (r.changes = PyList_New(0))
                   && (r.queries = PyList_New(0)) && (r.tables = PyDict_New());
    int result = is_ready ? TAKEN : FAILED;
    for (Py_ssize_t index = first; result == TAKEN && index < count; index++) {
        PyObject *object = PySequence_GetItem(raw_events, index);
        result = object ? on_event(&r, object) : FAILED;
        Py_XDECREF(object);
        if (result == TAKEN && !r.gtid) { /* it ended a transaction */
            first = index + 1;
            if (r.total >= r.room) break;
        }
    }
    if (is_ready && result == FAILED && is_damage()) PyErr_Clear();
    PyObject *answer = PyErr_Occurred() ? NULL : Py_BuildValue("OLn", r.events, r.total, first);
    PyObject *owned[] = {r.events, r.tables, r.changes, r.queries, r.gtid, r.begin, r.known_begin, r.next_query};
    for (size_t n = 0; n < sizeof owned / sizeof *owned; n++) Py_XDECREF(owned[n]);
    return answer;
}

static PyObject *take_first_events(PyObject *module, PyObject *arguments) {
    PyObject *events, *data;
    Py_ssize_t at;
    if (!PyArg_ParseTuple(arguments, "O!Sn", &PyList_Type, &events, &data, &at)) return NULL;
    if (at) return PyLong_FromSsize_t(at);
    const unsigned char *bytes = (const unsigned char *)PyBytes_AsString(data);
    for (Py_ssize_t size = PyBytes_Size(data); at + 5 <= size;) {
        Py_ssize_t length = bytes[at] | bytes[at + 1] << 8;
        if (bytes[at + 2] || bytes[at + 4] || at + 4 + length > size || length <= BODY_AT) break;
        if (append(events, PyBytes_FromStringAndSize((const char *)bytes + at + 5, length - 1)) == FAILED) return NULL;
        at += 4 + length;
    }
    return PyLong_FromSsize_t(at);
}

static PyObject *whole_events(PyObject *module, PyObject *arguments) {
    Raw data;
    if (!PyArg_ParseTuple(arguments, "S", &data.object)) return NULL;
    data.bytes = (const unsigned char *)PyBytes_AsString(data.object);
    data.length = PyBytes_Size(data.object);
    PyObject *events = PyList_New(0);
    if (!events) return NULL;
    while (data.length >= BODY_AT) {
        long long size = number(&data, SIZE_AT, 4);
        if (size < BODY_AT || size > data.length) break;
        if (append(events, PyBytes_FromStringAndSize((const char *)data.bytes, size)) == FAILED) {
            Py_DECREF(events);
            return NULL;
        }
        data.bytes += size;
        data.length -= size;
    }
    return Py_BuildValue("Nn", events, PyBytes_Size(data.object) - data.length);
}

static PyObject *imported(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *found = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return found;
}

/* A checkout may have changed since this was compiled. */
static PyObject *imported_record(const char *name, const char *fields) {
    PyObject *type = imported("thl.events", name);
    PyObject *names = type ? PyObject_GetAttrString(type, "_fields") : NULL;
    PyObject *space = names ? PyUnicode_FromString(" ") : NULL;
    PyObject *joined = space ? PyUnicode_Join(space, names) : NULL;
    if (joined && PyUnicode_CompareWithASCIIString(joined, fields))
        PyErr_Format(PyExc_ImportError, "%s has other fields than this module was compiled for", name);
    if (PyErr_Occurred()) Py_CLEAR(type);
    Py_XDECREF(names);
    Py_XDECREF(space);
    Py_XDECREF(joined);
    return type;
}

static PyMethodDef functions[] = {
    {"read_ordinary", read_ordinary, METH_VARARGS, NULL},
    {"take_first_events", take_first_events, METH_VARARGS, NULL},
    {"whole_events", whole_events, METH_VARARGS, NULL},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_compiled", NULL, -1, functions};

PyMODINIT_FUNC PyInit__compiled(void) {
    const char *event_fields = "seqno fragno last_frag epoch time source_id server_id file start end duration "
                               "thread_id gtid changes metadata connection_id queries";
    int is_ready = (Event = imported_record("Event", event_fields))
                   && (Rows = imported_record("Rows", "table action flags timestamp data size"))
                   && (crc32 = imported("zlib", "crc32")) && (struct_error = imported("struct", "error"))
                   && (parse_mysql_gtid = imported("thl.mysql.binlog.gtids", "parse_mysql_gtid"))
                   && (parse_mariadb_gtid = imported("thl.mysql.binlog.gtids", "parse_mariadb_gtid"))
                   && (CommitClock = imported("thl.mysql.binlog.commit_time", "CommitClock"))
                   && (time_of = PyObject_GetAttrString(CommitClock, "time_of"))
                   && (query_text = imported("thl.mysql.binlog.query", "query_text"))
                   && (annotation_text = imported("thl.mysql.binlog.query", "annotation_text"));
    return is_ready ? PyModule_Create(&definition) : NULL;
}
