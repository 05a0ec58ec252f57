# Judges products by rule files in a real Tcl, with Nbsp's order of evaluation.
# The one argument is a script of client, product and judge commands.

proc client {ip name} {
    lappend ::clients [list clientip $ip clientname $name]
}

proc product {seq type cat code npchidx fname fbasename hex} {
    foreach name {seq type cat code npchidx fname fbasename} {
        set rc($name) [set $name]
    }
    regexp {^(\w+)_(\w+)(?:-(\w+)|\+(\w+))?\.(\d+)} $fbasename -> \
        rc(station) rc(wmoid) rc(awips) rc(nawips) rc(wmotime)
    foreach name {wmoid awips} {
        regexp {^(.{0,3})(.*)} $rc($name) -> rc(${name}1) rc(${name}2)
    }
    foreach name {station wmoid wmoid1 wmoid2 awips awips1 awips2 nawips} {
        set rc([string toupper $name]) [string toupper $rc($name)]
    }
    set rc(WMOHEADER) "$rc(WMOID) $rc(STATION) $rc(wmotime)"
    set rc(body) [binary decode hex $hex]
    if {[regexp {_sdus|_ti|_ixt|\+grib|\+bufr} $fname]} {
        set rc(body) ""
    }
    set rc(txtflag) [regexp {^.{24}[\x01\x03\x17\x1e[:space:][:graph:]]+$} $rc(body)]
    lappend ::products [array get rc]
}

proc verdict {files client product} {
    array set serverinfo $client
    array set rc $product
    set allow(0) 0
    foreach {conds actions} $files {
        foreach c $conds a $actions {
            if $c $a
        }
    }
    foreach key [list $serverinfo(clientname) $serverinfo(clientip) 0] {
        if {$key ne "" && [info exists allow($key)]} {
            return [expr {$allow($key) != 0}]
        }
    }
}

# Prints a line with a digit for each client and product.
proc judge {args} {
    foreach path $args {
        lassign {} cond action
        source $path
        lappend files $cond $action
    }
    foreach client $::clients {
        foreach product $::products {
            puts -nonewline [verdict $files $client $product]
        }
    }
    puts ""
}

source [lindex $argv 0]
