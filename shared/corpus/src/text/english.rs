//! The English words that decide what a full stop or an apostrophe means.

/// Abbreviations that introduce what follows, and so never end a sentence.
pub(super) fn leads_on(word: &str) -> bool {
    matches!(
        word,
        "Adm"
            | "Amb"
            | "Brig"
            | "Capt"
            | "Cmdr"
            | "Col"
            | "Cpl"
            | "Dr"
            | "Drs"
            | "Ft"
            | "Gen"
            | "Gov"
            | "Hon"
            | "Lt"
            | "Maj"
            | "Messrs"
            | "Mr"
            | "Mrs"
            | "Ms"
            | "Mt"
            | "Pres"
            | "Prof"
            | "Pvt"
            | "Rep"
            | "Rev"
            | "Sen"
            | "Sgt"
            | "cf"
            | "Cf"
            | "e.g"
            | "E.g"
            | "i.e"
            | "H.E"
            | "v"
            | "viz"
            | "vs"
    )
}

/// Abbreviations that may also be the last word of a sentence.
pub(super) fn is_abbreviation(word: &str) -> bool {
    matches!(
        word,
        "Ave"
            | "Blvd"
            | "Bros"
            | "Calif"
            | "Co"
            | "Corp"
            | "Dept"
            | "Fla"
            | "Inc"
            | "Jr"
            | "Ltd"
            | "Rd"
            | "Sr"
            | "St"
            | "Univ"
            | "Jan"
            | "Feb"
            | "Apr"
            | "Aug"
            | "Sep"
            | "Sept"
            | "Oct"
            | "Nov"
            | "Dec"
            | "al"
            | "approx"
            | "cv"
            | "etc"
            | "incl"
            | "resp"
            | "sp"
            | "spp"
            | "subsp"
            | "var"
    )
}

/// Words that are abbreviations only before a number.
pub(super) fn precedes_number(word: &str) -> bool {
    matches!(
        word,
        "Art"
            | "Ch"
            | "Eq"
            | "Fig"
            | "Figs"
            | "Jul"
            | "Jun"
            | "Mar"
            | "No"
            | "Nos"
            | "Ref"
            | "Sec"
            | "Vol"
            | "art"
            | "c"
            | "ca"
            | "eq"
            | "fig"
            | "no"
            | "p"
            | "para"
            | "paras"
            | "pp"
            | "ref"
            | "vol"
    )
}

/// Whether `text` opens with a word that has a capital only at the start of a sentence.
pub(super) fn opens_sentence(text: &str) -> bool {
    let length = text.bytes().take_while(u8::is_ascii_alphabetic).count();
    let (word, rest) = text.split_at(length);
    !rest.starts_with(|next: char| next == '.' || next.is_alphanumeric())
        && matches!(
            word,
            "A" | "After"
                | "All"
                | "Although"
                | "An"
                | "And"
                | "As"
                | "At"
                | "Because"
                | "Both"
                | "But"
                | "By"
                | "During"
                | "Finally"
                | "For"
                | "From"
                | "Furthermore"
                | "He"
                | "Her"
                | "Here"
                | "His"
                | "However"
                | "I"
                | "If"
                | "In"
                | "It"
                | "Its"
                | "Many"
                | "Moreover"
                | "Most"
                | "On"
                | "Our"
                | "She"
                | "Since"
                | "Some"
                | "Such"
                | "That"
                | "The"
                | "Their"
                | "Then"
                | "There"
                | "Therefore"
                | "These"
                | "They"
                | "This"
                | "Those"
                | "Thus"
                | "To"
                | "We"
                | "What"
                | "When"
                | "While"
                | "With"
                | "Yet"
                | "You"
        )
}

/// Words that cannot end a heading, so that a line which ends in one runs on.
pub(super) fn needs_more(word: &str) -> bool {
    matches!(
        word,
        "a" | "an" | "and" | "at" | "by" | "for" | "from" | "in" | "of" | "on" | "or" | "the" | "to" | "with"
    )
}

/// Where a final `'s`, `n't` or the like starts in `word`.
pub(super) fn clitic_start(word: &str) -> Option<usize> {
    let (host, ending) = word.rsplit_once(['\'', '’'])?;
    if ending.eq_ignore_ascii_case("t") {
        return host.strip_suffix(['n', 'N']).map(str::len).filter(|&start| start > 0);
    }
    ["s", "m", "d", "re", "ve", "ll"].iter().any(|clitic| ending.eq_ignore_ascii_case(clitic)).then_some(host.len())
}
