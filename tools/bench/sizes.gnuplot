# Latency and bandwidth by size. Run in the folder of results, where each sizes-LINK.medians has lines
# "BYTES|OPERATION FIGURE<TAB>unit<TAB>contender<TAB>median".
set terminal svg size 1000,760 font "sans,12" background "white"
set output "sizes.svg"
set multiplot layout 2,2
set logscale xy
set xrange [1:2**26]
set xtics ("1 B" 1, "32 B" 32, "1 KiB" 2**10, "32 KiB" 2**15, "1 MiB" 2**20, "32 MiB" 2**25)
unset mytics
set grid lc rgb "#cccccc"
set linetype 1 lc rgb "#0072b2" lw 1.8
set linetype 2 lc rgb "#d55e00" lw 1.8
set linetype 3 lc rgb "#009e73" lw 1.8

operations = "send write read"
series(link, operation, figure, who) = sprintf( \
    "< awk -F '[|\\t]' '$2 == \"%s %s\" && $4 == \"%s\" { print $1, $5 }' sizes-%s.medians", operation, figure, who, link)

do for [link in "shm tcp"] {
    do for [figure in "latency bandwidth"] {
        set title sprintf("%s: %s", link, figure eq "latency" ? "latency in us (lower is better)" : "bandwidth in MiB/s (higher is better)")
        set format y "%g"
        if (figure eq "latency") { set key top left reverse Left } else { unset key }
        plot for [i = 1:3] series(link, word(operations, i), figure, "dapl-ng") with lines lt i title "dapl-ng " . word(operations, i), \
             for [i = 1:3] series(link, word(operations, i), figure, "UCX") with lines lt i dashtype 3 title "UCX " . word(operations, i)
    }
}
unset multiplot
