"""Copies of a source's existing data, read in pieces while the binlog flows. Start with `copier`.

copier, state, scope            the algorithm, and how far it has got
changes, frontier               which changes of the binlog a partial copy takes
reader, order, pace             which piece is read next, and how fast
consistent_view, keys           a piece's position, and its key range
pieces, loader                  a piece in hand, and the changes that load it
inventory, ddl_watch            tables, views and stored code, as they were at one position
objects, accounts               each of them as a statement
show_create, indexes            where that differs from what SHOW CREATE TABLE gives
protocol, row_images            rows off the wire, and as the binlog would have them
values, json_documents          the stored forms of dates, times and JSON
json_kinds, json_shapes         quicker ways for JSON documents of common shapes: to ask their types, and to pack them
repair                          the rows in which a target differs from a piece
"""
