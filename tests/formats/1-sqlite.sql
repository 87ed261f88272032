BEGIN TRANSACTION;
CREATE TABLE asyncjobs_arguments (job INTEGER PRIMARY KEY, arguments TEXT NOT NULL);
INSERT INTO "asyncjobs_arguments" VALUES(22,'{"page":"a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text a long text "}');
CREATE TABLE asyncjobs_format (version INTEGER NOT NULL, secret TEXT NOT NULL);
INSERT INTO "asyncjobs_format" VALUES(1,'0000000000000000000000000000000000000000000000000000000000000000');
CREATE TABLE asyncjobs_jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, task INTEGER NOT NULL, state INTEGER NOT NULL, priority INTEGER NOT NULL,
    run_at BIGINT NOT NULL, enqueued_at BIGINT NOT NULL, max_attempts INTEGER NOT NULL,
    parent BIGINT, children INTEGER, awaits INTEGER NOT NULL, attempt INTEGER NOT NULL DEFAULT 0,
    losses INTEGER NOT NULL DEFAULT 0, claim INTEGER NOT NULL DEFAULT 0, runner BIGINT,
    started_at BIGINT, finished_at BIGINT, successor BIGINT, progress DOUBLE PRECISION,
    unique_key TEXT, arguments TEXT NOT NULL, metadata TEXT, checkpoint TEXT, history TEXT,
    result TEXT
);
INSERT INTO "asyncjobs_jobs" VALUES(1,1,3,0,1798900655818566,1798900655818566,10,NULL,NULL,0,1,0,1,NULL,1798900655828042,1798900655832721,NULL,NULL,NULL,'{"value":{"plain":[null,true,1,1.0,1180591620717411303424,"it''s \u00e9 \u0000 \\ ; \n"],"containers":[{"$tuple":[1,2]},{"$set":[3]},{"$frozenset":[4]},{"$dict":[[5,"five"]]},{"$dict":[["$tuple","no tag"]]}],"moments":[{"$datetime":"2020-01-02T03:04:05.000006+00:00"},{"$datetime":"2020-10-25T02:30:00+01:00 Europe/Paris fold"},{"$date":"2020-01-02"},{"$time":"03:04:00"},{"$timedelta":[1,0,2]}],"others":[{"$uuid":"00000000-0000-0000-0000-000000000001"},{"$decimal":"1.10"},{"$bytes":"AP8="},{"$path":"images/a.png"}]}}','{"trace": "abc"}',NULL,NULL,'{"plain":[null,true,1,1.0,1180591620717411303424,"it''s \u00e9 \u0000 \\ ; \n"],"containers":[{"$tuple":[1,2]},{"$set":[3]},{"$frozenset":[4]},{"$dict":[[5,"five"]]},{"$dict":[["$tuple","no tag"]]}],"moments":[{"$datetime":"2020-01-02T03:04:05.000006+00:00"},{"$datetime":"2020-10-25T02:30:00+01:00 Europe/Paris fold"},{"$date":"2020-01-02"},{"$time":"03:04:00"},{"$timedelta":[1,0,2]}],"others":[{"$uuid":"00000000-0000-0000-0000-000000000001"},{"$decimal":"1.10"},{"$bytes":"AP8="},{"$path":"images/a.png"}]}');
INSERT INTO "asyncjobs_jobs" VALUES(2,3,4,0,1798900655819345,1798900655819345,2,NULL,NULL,0,1,0,1,NULL,1798900655828042,1798900655832721,NULL,NULL,NULL,'{"give_up":true}','{"trace": "abc"}',NULL,'[["failed", 1, 1798900655828042, 1798900655832721, "no such address", "Traceback (most recent call last):\n  File \"tests/formats/shop.py\", line 67, in deliver\n    raise asyncjobs.Fail(\"no such address\") if give_up else OSError(\"the server is away\")\nasyncjobs.errors.Fail: no such address\n"]]',NULL);
INSERT INTO "asyncjobs_jobs" VALUES(3,3,1,0,1798904255832721,1798900655819970,2,NULL,NULL,0,1,0,1,NULL,1798900655828042,NULL,NULL,NULL,NULL,'{"give_up":false}','{"trace": "abc"}',NULL,'[["error", 1, 1798900655828042, 1798900655832721, "OSError: the server is away", "Traceback (most recent call last):\n  File \"tests/formats/shop.py\", line 67, in deliver\n    raise asyncjobs.Fail(\"no such address\") if give_up else OSError(\"the server is away\")\nOSError: the server is away\n"]]',NULL);
INSERT INTO "asyncjobs_jobs" VALUES(4,1,5,0,1798900655820483,1798900655820483,10,NULL,NULL,0,0,0,0,NULL,NULL,1798900655822303,NULL,NULL,NULL,'{"value":"unwanted"}','{"trace": "abc"}',NULL,'[["cancelled", 0, null, 1798900655822303, "cancelled on request", null]]',NULL);
INSERT INTO "asyncjobs_jobs" VALUES(5,12,1,0,1798987055823735,1798900655823735,10,NULL,2,2,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,'{}','{"trace": "abc"}',NULL,NULL,NULL);
INSERT INTO "asyncjobs_jobs" VALUES(6,1,3,0,1798900655823735,1798900655823735,10,5,NULL,0,1,0,1,NULL,1798900655828042,1798900655832721,NULL,NULL,NULL,'{"value":"a"}','{"trace": "abc"}',NULL,NULL,'"a"');
INSERT INTO "asyncjobs_jobs" VALUES(7,1,1,0,1798901255823735,1798900655823735,10,5,NULL,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,'{"value":"b"}','{"trace": "abc"}',NULL,NULL,NULL);
INSERT INTO "asyncjobs_jobs" VALUES(8,8,3,0,1798900655824496,1798900655824496,10,NULL,NULL,0,1,0,1,NULL,1798900655828042,1798900655832721,NULL,NULL,NULL,'{}','{"trace": "abc"}',NULL,NULL,NULL);
INSERT INTO "asyncjobs_jobs" VALUES(9,10,3,0,1798900655826729,1798900655826729,10,NULL,NULL,0,1,0,1,NULL,1798900655828042,1798900655832721,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL);
INSERT INTO "asyncjobs_jobs" VALUES(10,3,5,0,1798900656114621,1798900655836901,2,NULL,NULL,0,0,0,1,NULL,1798900655839680,1798900656114621,11,NULL,'"7"','{"give_up":true}','{"trace": "abc"}',NULL,'[["failed", 1, 1798900655839680, 1798900655840738, "no such address", "Traceback (most recent call last):\n  File \"tests/formats/shop.py\", line 67, in deliver\n    raise asyncjobs.Fail(\"no such address\") if give_up else OSError(\"the server is away\")\nasyncjobs.errors.Fail: no such address\n"], ["retried", 1, null, 1798900656114621, null, null], ["cancelled", 0, null, 1798900656114621, "superseded by 11", null]]',NULL);
INSERT INTO "asyncjobs_jobs" VALUES(11,3,0,0,1798900656114621,1798900655842455,2,NULL,NULL,0,0,0,1,NULL,1798900655844508,NULL,NULL,NULL,'"7"','{"give_up":true}','{"trace": "abc"}',NULL,'[["failed", 1, 1798900655844508, 1798900655845284, "no such address", "Traceback (most recent call last):\n  File \"tests/formats/shop.py\", line 67, in deliver\n    raise asyncjobs.Fail(\"no such address\") if give_up else OSError(\"the server is away\")\nasyncjobs.errors.Fail: no such address\n"], ["retried", 1, null, 1798900656114621, null, null]]',NULL);
INSERT INTO "asyncjobs_jobs" VALUES(12,5,2,0,1798900655847501,1798900655847501,10,NULL,NULL,0,1,0,1,16002582277877,1798900655851537,NULL,NULL,0.5,NULL,'{}','{"trace": "abc"}','{"$tuple":["row",500]}',NULL,NULL);
INSERT INTO "asyncjobs_jobs" VALUES(13,6,2,0,1798900655848268,1798900655848268,1,NULL,NULL,0,1,0,1,16002582277877,1798900655851537,NULL,NULL,NULL,NULL,'{}','{"trace": "abc"}',NULL,NULL,NULL);
INSERT INTO "asyncjobs_jobs" VALUES(14,7,2,0,1798900655848758,1798900655848758,10,NULL,NULL,0,1,0,1,16002582277877,1798900655852659,NULL,NULL,NULL,NULL,'{}','{"trace": "abc"}',NULL,NULL,NULL);
INSERT INTO "asyncjobs_jobs" VALUES(15,16,1,0,1799023055855833,1798900655849197,10,NULL,2,2,0,0,2,NULL,1798900655854457,NULL,NULL,NULL,NULL,'{}','{"trace": "abc"}','[2,"index_search",[]]',NULL,NULL);
INSERT INTO "asyncjobs_jobs" VALUES(16,13,3,0,1798900655853617,1798900655853617,10,15,NULL,0,1,0,1,NULL,1798900655853617,1798900655854457,NULL,NULL,NULL,'{}','{"trace": "abc"}',NULL,NULL,NULL);
INSERT INTO "asyncjobs_jobs" VALUES(17,14,2,0,1798900655855833,1798900655855833,10,15,NULL,0,1,0,1,16002582277877,1798900655855833,NULL,NULL,NULL,NULL,'{}','{"trace": "abc"}',NULL,NULL,NULL);
INSERT INTO "asyncjobs_jobs" VALUES(18,9,0,0,1798900656116686,1798900656116686,10,NULL,NULL,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,'{}','{"trace": "abc"}',NULL,NULL,NULL);
INSERT INTO "asyncjobs_jobs" VALUES(19,8,0,0,1798900656117390,1798900656117390,10,NULL,NULL,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,'{}','{"trace": "abc"}',NULL,NULL,NULL);
INSERT INTO "asyncjobs_jobs" VALUES(20,2,0,5,1798900656118326,1798900656118326,10,NULL,NULL,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,'{"order":{"$class:Order":{"number":7,"lines":[{"$class:Line":{"size":{"$class:Size":"SMALL"},"price":{"$decimal":"1.50"}}}]}}}','{"trace": "abc"}',NULL,NULL,NULL);
INSERT INTO "asyncjobs_jobs" VALUES(21,4,0,0,1798900656118873,1798900656118873,10,NULL,NULL,0,0,0,0,NULL,NULL,NULL,NULL,NULL,'{"page":"Home"}','{"page":"Home"}','{"trace": "abc"}',NULL,NULL,NULL);
INSERT INTO "asyncjobs_jobs" VALUES(22,4,0,0,1798900656119535,1798900656119535,10,NULL,NULL,0,0,0,0,NULL,NULL,NULL,NULL,NULL,'sha256:847fc97d41706b4595f7665953f9002b1501625d123da8070d2706b7c1711460','','{"trace": "abc"}',NULL,NULL,NULL);
INSERT INTO "asyncjobs_jobs" VALUES(23,1,0,0,1798900656120349,1798900656120349,10,NULL,NULL,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,'{"value":{"plain":[null,true,1,1.0,1180591620717411303424,"it''s \u00e9 \u0000 \\ ; \n"],"containers":[{"$tuple":[1,2]},{"$set":[3]},{"$frozenset":[4]},{"$dict":[[5,"five"]]},{"$dict":[["$tuple","no tag"]]}],"moments":[{"$datetime":"2020-01-02T03:04:05.000006+00:00"},{"$datetime":"2020-10-25T02:30:00+01:00 Europe/Paris fold"},{"$date":"2020-01-02"},{"$time":"03:04:00"},{"$timedelta":[1,0,2]}],"others":[{"$uuid":"00000000-0000-0000-0000-000000000001"},{"$decimal":"1.10"},{"$bytes":"AP8="},{"$path":"images/a.png"}]}}','{"trace": "abc"}',NULL,NULL,NULL);
INSERT INTO "asyncjobs_jobs" VALUES(24,1,0,0,1798900656121061,1798900656121061,10,NULL,NULL,0,0,0,0,NULL,NULL,NULL,NULL,NULL,'"draft-7"','{"value":"old text"}','{"trace": "abc"}',NULL,NULL,NULL);
INSERT INTO "asyncjobs_jobs" VALUES(25,1,1,0,1798901256121862,1798900656121862,10,NULL,NULL,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,'{"value":"later"}','{"trace": "abc"}',NULL,NULL,NULL);
CREATE TABLE asyncjobs_nonces (nonce TEXT PRIMARY KEY, expires BIGINT NOT NULL);
CREATE TABLE asyncjobs_runners (
    id INTEGER PRIMARY KEY, host TEXT NOT NULL, pid INTEGER NOT NULL, place TEXT NOT NULL,
    started_at BIGINT NOT NULL, seen_at BIGINT NOT NULL, seen_steady BIGINT NOT NULL,
    report TEXT NOT NULL
);
INSERT INTO "asyncjobs_runners" VALUES(16002582277877,'example',3303,'65024:2164947/73686f702e6462',1798900655850146,1798900655850146,12392658268,'{"mode": "run", "run_rate": null, "max_wait": null, "outage": null, "tasks": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16], "concurrency": 100, "threads": 4, "pages": 0, "enqueued": 0, "blockers": {}}');
CREATE TABLE asyncjobs_starts (
    task INTEGER NOT NULL, at BIGINT NOT NULL, earlier BIGINT NOT NULL, jobs INTEGER NOT NULL
);
INSERT INTO "asyncjobs_starts" VALUES(8,1798900655828042,0,1);
CREATE TABLE asyncjobs_tallies (
    task INTEGER NOT NULL, state INTEGER NOT NULL, shard INTEGER NOT NULL, stored BIGINT NOT NULL,
    total BIGINT NOT NULL, last_at BIGINT NOT NULL, last_job BIGINT NOT NULL,
    PRIMARY KEY (task, state, shard)
);
INSERT INTO "asyncjobs_tallies" VALUES(1,5,0,1,1,1798900655822303,4);
INSERT INTO "asyncjobs_tallies" VALUES(1,3,5,2,2,1798900655832721,6);
INSERT INTO "asyncjobs_tallies" VALUES(8,3,5,1,1,1798900655832721,8);
INSERT INTO "asyncjobs_tallies" VALUES(10,3,5,1,1,1798900655832721,9);
INSERT INTO "asyncjobs_tallies" VALUES(3,4,0,1,3,1798900655845284,11);
INSERT INTO "asyncjobs_tallies" VALUES(13,3,6,1,1,1798900655854457,16);
INSERT INTO "asyncjobs_tallies" VALUES(3,5,0,1,1,1798900656114621,10);
CREATE TABLE asyncjobs_tasks (
    id INTEGER PRIMARY KEY, handle TEXT NOT NULL UNIQUE, timeout BIGINT, concurrency INTEGER,
    rate_count INTEGER, rate_window BIGINT, manual INTEGER NOT NULL, schedule TEXT,
    verdict TEXT NOT NULL, logging TEXT NOT NULL, disabled INTEGER NOT NULL,
    last_tick BIGINT, next_tick BIGINT, scheduled_job BIGINT
);
INSERT INTO "asyncjobs_tasks" VALUES(1,'echo',3600000000,NULL,NULL,NULL,0,NULL,'rescue','none',0,NULL,NULL,NULL);
INSERT INTO "asyncjobs_tasks" VALUES(2,'ship',3600000000,NULL,NULL,NULL,0,NULL,'rescue','none',0,NULL,NULL,NULL);
INSERT INTO "asyncjobs_tasks" VALUES(3,'deliver',3600000000,NULL,NULL,NULL,0,NULL,'rescue','none',0,NULL,NULL,NULL);
INSERT INTO "asyncjobs_tasks" VALUES(4,'update_links',3600000000,NULL,NULL,NULL,0,NULL,'rescue','none',0,NULL,NULL,NULL);
INSERT INTO "asyncjobs_tasks" VALUES(5,'export',3600000000,NULL,NULL,NULL,0,NULL,'rescue','none',0,NULL,NULL,NULL);
INSERT INTO "asyncjobs_tasks" VALUES(6,'send_invoice',3600000000,NULL,NULL,NULL,0,NULL,'rescue','none',0,NULL,NULL,NULL);
INSERT INTO "asyncjobs_tasks" VALUES(7,'charge_card',3600000000,NULL,NULL,NULL,0,NULL,'leave','none',0,NULL,NULL,NULL);
INSERT INTO "asyncjobs_tasks" VALUES(8,'call_partner',3600000000,NULL,1,3600000000,0,NULL,'rescue','none',0,NULL,NULL,NULL);
INSERT INTO "asyncjobs_tasks" VALUES(9,'paused',3600000000,NULL,NULL,NULL,0,NULL,'rescue','none',1,NULL,NULL,NULL);
INSERT INTO "asyncjobs_tasks" VALUES(10,'refresh_feeds',3600000000,NULL,NULL,NULL,0,'every 7200 s','rescue','none',0,1798900655817041,1798907855817041,9);
INSERT INTO "asyncjobs_tasks" VALUES(11,'greet_the_year',3600000000,NULL,NULL,NULL,0,'0 3 1 1 * Europe/Paris','rescue','none',0,1798893455817041,1830304800000000,NULL);
INSERT INTO "asyncjobs_tasks" VALUES(12,'collect',3600000000,NULL,NULL,NULL,0,NULL,'rescue','none',0,NULL,NULL,NULL);
INSERT INTO "asyncjobs_tasks" VALUES(13,'back_up',3600000000,NULL,NULL,NULL,0,NULL,'rescue','none',0,NULL,NULL,NULL);
INSERT INTO "asyncjobs_tasks" VALUES(14,'index_search',3600000000,NULL,NULL,NULL,0,NULL,'rescue','none',0,NULL,NULL,NULL);
INSERT INTO "asyncjobs_tasks" VALUES(15,'write_sitemap',3600000000,NULL,NULL,NULL,0,NULL,'rescue','none',0,NULL,NULL,NULL);
INSERT INTO "asyncjobs_tasks" VALUES(16,'nightly',3600000000,NULL,NULL,NULL,0,NULL,'rescue','none',0,NULL,NULL,NULL);
CREATE INDEX asyncjobs_queued ON asyncjobs_jobs (task, priority DESC, run_at)
    WHERE state = 0;
CREATE INDEX asyncjobs_delayed ON asyncjobs_jobs (run_at, task) WHERE state = 1;
CREATE UNIQUE INDEX asyncjobs_running ON asyncjobs_jobs (task, unique_key) WHERE state = 2;
CREATE INDEX asyncjobs_expiring ON asyncjobs_jobs (finished_at) WHERE state IN (3, 5);
CREATE INDEX asyncjobs_unsuccessful ON asyncjobs_jobs (state) WHERE state >= 4;
CREATE UNIQUE INDEX asyncjobs_twins ON asyncjobs_jobs (task, unique_key) WHERE unique_key IS NOT NULL AND state < 2 AND parent IS NULL AND children IS NULL;
CREATE INDEX asyncjobs_children ON asyncjobs_jobs (parent, state) WHERE parent IS NOT NULL;
CREATE INDEX asyncjobs_starts_by_task ON asyncjobs_starts (task, at, earlier);
CREATE INDEX asyncjobs_nonces_by_expiry ON asyncjobs_nonces (expires)
;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('asyncjobs_jobs',25);
COMMIT;
