"""Making the newest file end at a whole transaction, after whatever stopped the last writer."""

import logging
import os
import time

from thl.log.datafile import DataFile
from thl.log.disk import copy_range, replacing, sync, sync_directory
from thl.log.state import Head, read_head, remove_head, renew_copy_id
from thl.log.tail import scan_tail

log = logging.getLogger(__name__)


def recover(file: DataFile) -> Head:
    """Cut a torn frame or an unfinished transaction, and make the rest durable."""
    directory, size = file.path.parent, file.size()
    head = read_head(directory)
    end, lost = scan_tail(file, head)
    if lost or not head:  # without a head, nothing shows that readers never saw what is gone
        renew_copy_id(directory)
        if lost and head:
            log.warning(
                "The THL once reached seqno %d, but %s now ends after seqno %d: the disk lost synced data, or files "
                "were cut or deleted. Extraction goes on from there.",
                *(head.next_seqno - 1, file.path, end.next_seqno - 1),
            )
        if size > end.offset:
            side = directory / f"thl.cut.{file.number:010d}.{end.offset}.{time.time_ns()}"
            with replacing(side) as descriptor:
                copy_range(file.descriptor, descriptor, end.offset, size)
            log.warning("The %d bytes cut from the end of %s are kept in %s.", size - end.offset, file.path, side.name)
    elif size > end.offset:
        log.info("Cut %d bytes of unfinished seqno %d from %s.", size - end.offset, end.next_seqno, file.path)
    if size > end.offset:
        os.ftruncate(file.descriptor, end.offset)
    if lost:
        remove_head(directory)
    sync(file.descriptor, file.path)
    sync_directory(directory)
    return end
