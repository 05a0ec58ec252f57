# Evaluates an Nbsp configuration for nbspctl import.
#
# Arguments: the result file; the configuration folder; Nbsp's libexec folder;
# the files of settings; the files of netfilter settings; and the variables that
# Nbsp defines beforehand, as a dictionary.
#
# The result is a list of two: a dictionary of the variables that were set, and
# for each file of rules its place, its path, its conditions and its actions.

lassign $argv result dir libexec settingsFiles netfilterFiles presets

# The stock files name their own folder. The "/." lets a path that was
# redirected be told from one that was written so, and be put back.
set stock /usr/local/etc/nbsp
set redirect [list $stock $dir/. /usr/local/libexec/nbsp/features.init $libexec/features.init]

# run is the source command of the interpreter named site.
proc run {site args} {
    set path [lindex $args end]
    set ::seen([file normalize $path]) 1
    set channel [open $path]
    fconfigure $channel -encoding utf-8
    set text [string trimleft [read $channel] \ufeff]
    close $channel

    set outer [$site eval {info script}]
    $site eval [list info script $path]
    $site eval [list set _text [string map $::redirect $text]]
    if {[$site eval {catch $_text _message _options}] == 1} {
        set line [$site eval {dict get $_options -errorline}]
        puts stderr "[file normalize $path]:$line: [$site eval {set _message}]"
        exit 1
    }
    $site eval [list info script $outer]
    return
}

# A preset counts as a setting only once a file has written to it.
proc touched {name args} { unset -nocomplain ::preset($name) }

proc evaluate {site presets files} {
    interp create $site
    $site alias source run $site
    $site alias touched touched
    dict for {name value} $presets {
        set ::preset($name) 1
        $site eval [list set $name $value]
        $site eval [list trace add variable $name write [list touched $name]]
    }
    foreach path $files {
        if {![info exists ::seen([file normalize $path])]} { run $site $path }
    }
}

evaluate daemon $presets $settingsFiles
set variables {}
foreach name [daemon eval {info globals}] {
    if {$name eq "feature"} {
        dict for {key value} [daemon eval {array get feature}] { dict set variables feature($key) $value }
    } elseif {![info exists preset($name)] && [daemon eval "expr {\[info exists {$name}\] && !\[array exists {$name}\]}"]} {
        dict set variables $name [string map [list $dir/. $stock] [daemon eval [list set $name]]]
    }
}

set local [list $dir/defaults $dir/site]
evaluate filter [list \
    common(confdir) $dir common(rcdir) $dir/rc.d common(libdir) $libexec common(localconfdirs) $local \
    netfilter(rc) $dir/netfilter.rc netfilter(rcdir) $dir/rc.d/net netfilter(localconfdirs) $local \
    netfilter(prerc) $dir/netfilterpre.rc netfilter(postrc) $dir/netfilterpost.rc \
    netfilter(lib) $libexec/netfilter.lib netfilter(rcfiles) {} netfilter(allowdefault) 0 netfilter(dobody) 1] $netfilterFiles
array set netfilter [filter eval {array get netfilter}]
foreach key {allowdefault dobody} { dict set variables netfilter($key) $netfilter($key) }

set main $netfilter(rc)
foreach folder $netfilter(localconfdirs) {
    set path [file join $folder [file tail $netfilter(rc)]]
    if {[file exists $path]} { set main $path }
}
set places [list netfilterpre.rc $netfilter(prerc) netfilter.rc $main]
foreach path [lsort [glob -nocomplain -directory $netfilter(rcdir) *.rc]] {
    lappend places rc.d/net/[file tail $path] $path
}
lappend places netfilterpost.rc $netfilter(postrc)

set rules {}
foreach {place path} $places {
    if {[file exists $path]} {
        filter eval {set cond {}; set action {}}
        run filter $path
        lappend rules $place [file normalize $path] [filter eval {set cond}] [filter eval {set action}]
    }
}

set channel [open $result w]
fconfigure $channel -encoding utf-8
puts $channel [list $variables $rules]
close $channel
