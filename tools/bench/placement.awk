# Sorts samples by the placement of the two CPUs. A sample is "row<TAB>unit<TAB>contender<TAB>value", perhaps with two
# more fields: the microseconds of a cache line between the CPUs before and after it.
#
# Cores that share a cache are near. Such a sample gets ", near" or ", far" added to its row, and is dropped if the CPUs
# were moved meanwhile. Each row keeps the placement with more samples, among those in which every contender has one.
# If there is no such placement, as where the time is about the limit, the row keeps all its samples as ", mixed".
BEGIN { FS = OFS = "\t" }

# In microseconds, as in duel.cpp: under 0.1 within one cache, and about 0.2 or more between chiplets or sockets.
function placement(time) { return time < 0.13 ? ", near" : ", far" }

{
    if (!($1 in contenders)) rows[++row_count] = $1
    if (!seen[$1, $3]++) contender[$1, ++contenders[$1]] = $3
    samples[$1, ++sample_count[$1]] = $0
}

END {
    for (r = 1; r <= row_count; r++) {
        near = samples_of(rows[r], ", near")
        far = samples_of(rows[r], ", far")
        kept = samples_of(rows[r], "") (split(far, unused, "\n") > split(near, unused, "\n") ? far : near)
        printf "%s", kept != "" ? kept : samples_of(rows[r], ", mixed")
    }
}

function samples_of(row, wanted,    i, unplaced, field, lines, count, text) {
    for (i = 1; i <= sample_count[row]; i++) {
        unplaced = split(samples[row, i], field) == 4
        if (wanted != ", mixed" && (unplaced ? wanted != "" : placement(field[5]) != wanted || placement(field[6]) != wanted))
            continue
        count += !(field[3] in lines)
        lines[field[3]] = lines[field[3]] row wanted OFS field[2] OFS field[3] OFS field[4] "\n"
    }
    # The order of the contenders decides whose ratio the table shows.
    for (i = 1; count == contenders[row] && i <= count; i++) text = text lines[contender[row, i]]
    return text
}
