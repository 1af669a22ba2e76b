CREATE TABLE `trep_commit_seqno` (
  `task_id` int NOT NULL,
  `seqno` bigint DEFAULT NULL,
  `fragno` smallint DEFAULT NULL,
  `last_frag` char(1) DEFAULT NULL,
  `source_id` varchar(255) DEFAULT NULL,
  `epoch_number` bigint DEFAULT NULL,
  `eventid` varchar(600) DEFAULT NULL,
  `applied_latency` int DEFAULT NULL,
  `update_timestamp` datetime DEFAULT NULL,
  `shard_id` varchar(128) DEFAULT NULL,
  `extract_timestamp` datetime DEFAULT NULL,
  `checkpoint` longtext,
  PRIMARY KEY (`task_id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
INSERT INTO trep_commit_seqno VALUES (0, 4, 0, '1', '127.0.0.1', 0, 'mysql-bin.000001:0000000000001749;-1', 1, '2026-12-25 21:52:59', '#UNKNOWN', '2026-12-25 21:52:58', '{\"version\": 1, \"seqno\": 4, \"epoch\": 0, \"log_id\": \"00784c2492bc1f0c5a734b6039fa6591\", \"copy_id\": \"fb97996bc2f62ccc515568aa5767b9d3\", \"source_id\": \"127.0.0.1\", \"event_id\": \"mysql-bin.000001:0000000000001749;-1\", \"time\": 1798235578.114709, \"position\": [\"mysql-bin.000001\", 1749, \"8a1a59bb-00ad-11f2-b91e-02fc00000001:1-5\", \"8a1a59bb-00ad-11f2-b91e-02fc00000001\", [], 1798235575, false], \"copies\": \"\", \"mark\": [[\"8a1a59bb-00ad-11f2-b91e-02fc00000001\"], null, null, 0, \"\", []], \"announced\": [], \"link\": {\"target\": \"\", \"names\": [], \"loop\": \"\", \"ways_back\": [], \"loop_ends_at\": null, \"paths\": [], \"on_conflict\": \"stop\", \"mode\": \"\", \"skipped\": []}, \"copies_digest\": \"433c432eaf03fc6c8c7527de4fea239ba666f58f172289d4428fad79bd1be182\"}');
CREATE TABLE `trep_copies` (
  `id` int NOT NULL,
  `digest` char(64) DEFAULT NULL,
  `state` longtext,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
INSERT INTO trep_copies VALUES (0, '433c432eaf03fc6c8c7527de4fea239ba666f58f172289d4428fad79bd1be182', '{\"version\":1,\"tables\":[[[\"shop\",\"item\"],[\"loading\",false,[[\"id\",\"integer\",\"\"]],[\"7\"],7,\"\",false]]],\"covered\":[[[\"shop\"],[]]],\"rows\":7,\"unchecked\":[]}');
