from thl.mysql.binlog.ordinary import read_ordinary as read_ordinary
from thl.mysql.binlog.ordinary import take_first_events as take_first_events
from thl.mysql.binlog.ordinary import whole_events as whole_events
