package conf

import "strings"

// aliases are Nbsp's other names for settings of the table.
var aliases = map[string]string{
	"spooltype":           "feature(spooltype)",
	"netfilter_enable":    "feature(netfilter)",
	"httpd_enable":        "feature(httpdserver)",
	"filterserver_enable": "feature(filterserver)",
}

// serverType is Nbsp's mask of protocols, whose bits from the lowest up are
// these settings.
const serverType = "servertype"

var serverTypeBits = []string{"feature(nbs1server)", "feature(nbs2server)", "feature(emwinserver)"}

// ignored are the settings of Nbsp 2.3.9 that mean nothing here.
var ignored = strings.Fields(`
	home startscript stopscript scheduler httpd netfilter
	feature(emwinserver) emwinfilter emwinfilter_fifo emwinfilter_read_timeout_secs emwinfilter_always
	emwinacceptpatt nbs1acceptpatt nbs2acceptpatt rtxdbacceptpatt
	netfilter(conf) netfilter(lib) netfilter(dogrib) netfilter(dorad) netfilter(dosat)

	spooldb_fname cspoolbdb_dir cspoolbdb_name cspoolbdb_mode cspoolbdb_dbcache_mb cspoolbdb_ndb
	cspoolbdb_nslots cspoolbdb_maxsize_per128 mspoolbdb_nslots mspoolbdb_dbstats_logfile
	mspoolbdb_dbstats_logperiod_secs mspoolbdb_panicfile mspoolbdb_panicfile_mode
	memfileblocksize memfileminsize dbhome dbcachemb dbextent dbfilemode qdbfname pctldbfname pctlmfdbfname

	queuemaxsoft queuemaxhard queue_read_timeout_ms queue_quota_logperiod_secs
	pctlmaxsoft pctlmaxhard pctlmaxmemsoft pctlmaxmemhard pctl_read_timeout_ms
	clientqueuedbcachemb clientqueuemaxsoft clientqueuemaxhard client_queue_read_timeout_ms
	broadcast_read_timeout_secs slave_reject_duplicates
	rtxdb_dbfname rtxdb_slots rtxdb_truncate_minutes rtxdb_default_process
	loadave_max_hard loadave_max_soft loadave_max_sleep_secs loadave_checkperiod_secs loadave_max_rtx_index

	qstatefifo qstatefifomode statusfile missinglogfile rtxlogfile qstatelogfile qdbstatslogfile
	serverstatefile serveractivefile serverthreadsfile filterserver_statefile fifo_write_timeout_ms slavestatsfile
	nbspstats_logperiod_secs qstate_logperiod_secs serverstate_logperiod_secs
	serverthreads_logperiod_packets serverthreads_logperiod_secs server_clientqlimit_logperiod_secs
	slave_stats_logperiod_secs
`)
