//! From Java's regex syntax to the one that `regex` and `fancy-regex` share.

use super::classes::{property, shorthand};
use super::lines::{LAST_LINE_END, LINE_BREAKS, LINE_END, LINE_START};

const BREAKS: &str = r"\n\r\x85\x{2028}\x{2029}";
const NOTHING: &str = r"[^\x00-\x{10ffff}]";
const NESTING_MAX: usize = 50;

/// How `^`, `$` and `\Z` are translated.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Anchors {
    /// As the ends of the text, which is right if it has no line break.
    OneLine,
    /// For a [`LineRegex`](super::lines::LineRegex).
    StandIns,
    /// For a pattern that backtracks anyway.
    LookAround,
}

#[derive(Default)]
pub(super) struct Translation {
    pub text: String,
    pub backtracks: bool,
    /// Whether it has a `^` or `$` that matches at every line.
    pub sees_lines: bool,
    pub groups: usize,
    pub names: Vec<(String, usize)>,
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ignore_case: bool,
    unicode_case: bool,
    unicode_classes: bool,
    multiline: bool,
    dot_all: bool,
    unix_lines: bool,
    comments: bool,
}

/// What an escape or a plain character stands for.
enum Item {
    Code(u32),
    Class(String),
}

struct Translator {
    chars: Vec<char>,
    at: usize,
    depth: usize,
    flags: Flags,
    anchors: Anchors,
    result: Translation,
}

type Text = Result<String, String>;

pub(super) fn translate(pattern: &str, anchors: Anchors) -> Result<Translation, String> {
    let (flags, result) = Default::default();
    let mut translator = Translator { chars: unquote(pattern), at: 0, depth: 0, flags, anchors, result };
    translator.result.text = translator.alternatives()?;
    match translator.peek() {
        None => Ok(translator.result),
        Some(_) => Err("a ) closes no group".to_owned()),
    }
}

/// Turns each character between `\Q` and `\E` into an escape of its own.
fn unquote(pattern: &str) -> Vec<char> {
    let (mut out, mut quoting) = (Vec::new(), false);
    let mut chars = pattern.chars().peekable();
    while let Some(c) = chars.next() {
        if c == '\\' && chars.next_if_eq(if quoting { &'E' } else { &'Q' }).is_some() {
            quoting = !quoting;
        } else if quoting {
            out.extend(hex(c as u32).chars());
        } else {
            out.push(c);
            out.extend(chars.next_if(|_| c == '\\'));
        }
    }
    out
}

fn hex(code: u32) -> String {
    format!(r"\x{{{code:x}}}")
}

impl Translator {
    fn peek(&mut self) -> Option<char> {
        while self.flags.comments {
            match self.chars.get(self.at) {
                Some(' ' | '\t'..='\r') => self.at += 1,
                Some('#') => {
                    self.at += self.chars[self.at..].iter().take_while(|c| !LINE_BREAKS.contains(c)).count()
                }
                _ => break,
            }
        }
        self.chars.get(self.at).copied()
    }

    fn next(&mut self) -> Option<char> {
        let next = self.peek()?;
        self.at += 1;
        Some(next)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.peek();
        let found = text.chars().enumerate().all(|(i, c)| self.chars.get(self.at + i) == Some(&c));
        self.at += if found { text.len() } else { 0 };
        found
    }

    fn until(&mut self, end: char) -> Text {
        let mut text = String::new();
        loop {
            match self.next().ok_or_else(|| format!("a {end} is missing"))? {
                c if c == end => return Ok(text),
                c => text.push(c),
            }
        }
    }

    /// Takes digits, at most `most`, while the number stays within `limit`.
    fn number(&mut self, radix: u32, most: usize, limit: u32) -> (u32, usize) {
        let (mut value, mut count) = (0, 0);
        while let Some(longer) = (self.peek().and_then(|c| c.to_digit(radix)))
            .map(|digit| value * radix + digit)
            .filter(|longer| count < most && *longer <= limit)
        {
            (value, count, self.at) = (longer, count + 1, self.at + 1);
        }
        (value, count)
    }

    fn nested(&mut self, inner: impl FnOnce(&mut Self) -> Text) -> Text {
        self.depth += 1;
        if self.depth > NESTING_MAX {
            return Err(format!("it nests more than {NESTING_MAX} deep"));
        }
        let text = inner(self)?;
        self.depth -= 1;
        Ok(text)
    }

    fn backtracking(&mut self, text: String) -> String {
        self.result.backtracks = true;
        text
    }

    fn alternatives(&mut self) -> Text {
        let mut text = String::new();
        while let Some(c) = self.peek().filter(|c| *c != ')') {
            if self.eat("|") {
                text.push(c);
            } else {
                let atom = self.atom(c)?;
                text += &self.repeated(atom)?;
            }
        }
        Ok(text)
    }

    fn repeated(&mut self, atom: String) -> Text {
        let (count, optional) = match self.peek() {
            Some(c @ ('?' | '*' | '+')) => {
                self.at += 1;
                (c.to_string(), c != '+')
            }
            Some('{') => {
                self.at += 1;
                let inside = self.until('}')?;
                let (least, most) = inside.split_once(',').unwrap_or((&inside, ""));
                match (least.parse::<u32>(), most.parse::<u32>()) {
                    (Ok(least), parsed) if parsed.as_ref().map_or(most.is_empty(), |most| *most >= least) => {
                        (format!("{{{inside}}}"), least == 0)
                    }
                    _ => return Err(r"a { must start a count such as {2,5}, or be written \{".to_owned()),
                }
            }
            _ => return Ok(atom),
        };
        let (lazy, possessive) = if self.eat("?") { ("?", false) } else { ("", self.eat("+")) };
        let zero_width = ["(?=", "(?!", "(?<=", "(?<!", "(?m", r"\A", r"\z", r"\b", r"\B", "(?:)"];
        if atom.is_empty() || zero_width.iter().any(|start| atom.starts_with(start)) {
            // `fancy-regex` refuses to repeat what matches no text.
            return Ok(if optional { format!("(?:{atom}|)") } else { atom });
        }
        let text = format!("{atom}{count}{lazy}");
        Ok(if possessive { self.backtracking(format!("(?>{text})")) } else { text })
    }

    fn atom(&mut self, first: char) -> Text {
        if first == '{' {
            // Java takes a count with nothing before it as a repeat of nothing.
            return Ok(String::new());
        }
        self.at += 1;
        let breaks = if self.flags.unix_lines { r"\n" } else { BREAKS };
        Ok(match first {
            '(' => self.nested(Self::group)?,
            '[' => {
                let class = self.nested(Self::class)?;
                self.folded(class)
            }
            '.' if self.flags.dot_all => "(?s:.)".to_owned(),
            '.' => format!("[^{breaks}]"),
            '^' if self.flags.multiline => self.line_start(breaks),
            '^' => r"\A".to_owned(),
            '$' => self.line_end(self.flags.multiline),
            '?' | '*' | '+' => return Err(format!(r"a {first} repeats nothing; write .{first} or \{first}")),
            '\\' => self.escape_outside_class()?,
            c => self.literal(c as u32),
        })
    }

    fn not_inside_crlf(&self) -> &'static str {
        if self.flags.unix_lines { "" } else { r"(?!(?<=\r)\n)" }
    }

    fn line_start(&mut self, breaks: &str) -> String {
        self.result.sees_lines = true;
        match self.anchors {
            Anchors::OneLine => r"\A".to_owned(),
            Anchors::StandIns => LINE_START[usize::from(self.flags.unix_lines)].to_owned(),
            Anchors::LookAround => format!(r"(?=(?:\A|(?<=[{breaks}]){})(?s:.))", self.not_inside_crlf()),
        }
    }

    fn line_end(&mut self, any_line: bool) -> String {
        self.result.sees_lines |= any_line;
        let (stand_ins, last) = if any_line { (LINE_END, "") } else { (LAST_LINE_END, r"\z") };
        let end = if self.flags.unix_lines { r"\n".to_owned() } else { format!(r"(?:\r\n|[{BREAKS}])") };
        match self.anchors {
            Anchors::OneLine => r"\z".to_owned(),
            Anchors::StandIns => stand_ins[usize::from(self.flags.unix_lines)].to_owned(),
            Anchors::LookAround => format!(r"(?=\z|{}{end}{last})", self.not_inside_crlf()),
        }
    }

    fn group(&mut self) -> Text {
        let outer = self.flags;
        let opening = if !self.eat("?") {
            self.result.groups += 1;
            "(".to_owned()
        } else if let Some(kind) = ["=", "!", "<=", "<!", ">"].into_iter().find(|kind| self.eat(kind)) {
            self.backtracking(format!("(?{kind}"))
        } else if self.eat("<") {
            let name = self.until('>')?;
            if !name.starts_with(|c: char| c.is_ascii_alphabetic())
                || !name.chars().all(|c| c.is_ascii_alphanumeric())
                || self.result.names.iter().any(|(known, _)| *known == name)
            {
                return Err(format!(
                    "the group name {name} must be unique, and a letter with letters or digits"
                ));
            }
            self.result.groups += 1;
            self.result.names.push((name, self.result.groups));
            "(".to_owned()
        } else if self.read_flags()? == ')' {
            return Ok(String::new());
        } else {
            "(?:".to_owned()
        };
        let inside = self.alternatives()?;
        self.next().ok_or("a ( is not closed")?;
        self.flags = outer;
        Ok(format!("{opening}{inside})"))
    }

    /// Applies flags such as `i-s`, and returns the `:` or `)` after them.
    fn read_flags(&mut self) -> Result<char, String> {
        let mut on = true;
        loop {
            match self.next().ok_or("a ( is not closed")? {
                end @ (':' | ')') => return Ok(end),
                '-' if on => on = false,
                'i' => self.flags.ignore_case = on,
                'u' => self.flags.unicode_case = on,
                'U' => (self.flags.unicode_classes, self.flags.unicode_case) = (on, on),
                'm' => self.flags.multiline = on,
                's' => self.flags.dot_all = on,
                'd' => self.flags.unix_lines = on,
                'x' => self.flags.comments = on,
                other => return Err(format!("(?{other} is not a kind of group")),
            }
        }
    }

    fn class(&mut self) -> Text {
        let negation = if self.eat("^") { "^" } else { "" };
        let (mut operands, mut union) = (Vec::new(), String::new());
        loop {
            if self.eat("&&") {
                operands.push(std::mem::take(&mut union));
                continue;
            }
            match self.next().ok_or("a [ is not closed")? {
                ']' if !(union.is_empty() && operands.is_empty()) => break,
                '[' => union += &self.nested(Self::class)?,
                c => union += &self.class_member(c)?,
            }
        }
        operands.push(union);
        operands.retain(|operand| !operand.is_empty());
        Ok(format!("[{negation}{}]", operands.join("&&")))
    }

    fn class_member(&mut self, first: char) -> Text {
        let low = match self.item(first)? {
            Item::Class(class) => return Ok(class),
            Item::Code(code) => code,
        };
        if self.peek() != Some('-') || matches!(self.chars.get(self.at + 1), Some('[' | ']')) {
            return Ok(self.range(low, low));
        }
        self.at += 1;
        let last = self.next().ok_or("a [ is not closed")?;
        match self.item(last)? {
            Item::Code(high) if high >= low => Ok(self.range(low, high)),
            _ => Err("a range of characters runs backwards or ends in a class".to_owned()),
        }
    }

    /// The inside of a class for these characters, with their other case if that is ignored.
    fn range(&self, low: u32, high: u32) -> String {
        let part = |from: u32, to: u32, onto: u32| {
            let (start, end) = (low.max(from), high.min(to));
            if start > end {
                return String::new();
            }
            format!("{}-{}", hex(start - from + onto), hex(end - from + onto))
        };
        // Halves of surrogate pairs are never characters of their own.
        let mut text = part(0, 0xd7ff, 0) + &part(0xe000, 0x10_ffff, 0xe000);
        if self.flags.ignore_case {
            text += &(part(0x41, 0x5a, 0x61) + &part(0x61, 0x7a, 0x41));
        }
        if text.is_empty() { NOTHING.to_owned() } else { text }
    }

    fn literal(&self, code: u32) -> String {
        match char::from_u32(code) {
            Some(_) if !self.flags.ignore_case => hex(code),
            _ => self.folded(format!("[{}]", self.range(code, code))),
        }
    }

    fn folded(&self, text: String) -> String {
        if self.flags.ignore_case && self.flags.unicode_case { format!("(?i:{text})") } else { text }
    }

    fn escape_outside_class(&mut self) -> Text {
        let letter = self.chars.get(self.at).copied().unwrap_or_default();
        if let Some(first) = letter.to_digit(10).filter(|digit| *digit > 0) {
            let (group, _) = self.number(10, 9, first.max(self.result.groups as u32));
            return Ok(self.back_reference(group as usize));
        }
        if !"AzZbBGRk".contains(letter) {
            return Ok(match self.item('\\')? {
                Item::Code(code) => self.literal(code),
                Item::Class(class) => class,
            });
        }
        self.at += 1;
        Ok(match letter {
            'Z' => self.line_end(false),
            'G' => self.backtracking(r"\G".to_owned()),
            'R' => r"(?:\r\n|[\n-\r\x85\x{2028}\x{2029}])".to_owned(),
            'k' => {
                let name = if self.eat("<") { self.until('>')? } else { String::new() };
                let found = self.result.names.iter().find(|(known, _)| *known == name);
                self.back_reference(found.ok_or(format!("no group before \\k is named {name}"))?.1)
            }
            _ => format!("\\{letter}"),
        })
    }

    fn back_reference(&mut self, group: usize) -> String {
        self.backtracking(format!(r"(?{}:\{group})", if self.flags.ignore_case { "i" } else { "" }))
    }

    fn item(&mut self, first: char) -> Result<Item, String> {
        if first != '\\' {
            return Ok(Item::Code(first as u32));
        }
        let letter = *self.chars.get(self.at).ok_or("it ends with a backslash")?;
        self.at += 1;
        let Flags { unicode_classes, ignore_case, .. } = self.flags;
        let class = if matches!(letter, 'p' | 'P') {
            let name = if self.eat("{") { self.until('}')? } else { self.next().into_iter().collect() };
            Some(property(&name, unicode_classes, ignore_case)?)
        } else {
            shorthand(letter.to_ascii_lowercase(), unicode_classes)
        };
        match class {
            Some(class) => {
                Ok(Item::Class(format!("[{}{class}]", if letter.is_uppercase() { "^" } else { "" })))
            }
            None => {
                self.code(letter).map(Item::Code).ok_or(format!("\\{letter} is not a supported escape here"))
            }
        }
    }

    fn code(&mut self, letter: char) -> Option<u32> {
        match letter {
            't' => Some(9),
            'n' => Some(10),
            'f' => Some(12),
            'r' => Some(13),
            'a' => Some(7),
            'e' => Some(27),
            'c' => self.next().map(|c| c as u32 ^ 64),
            '0' => Some(self.number(8, 3, 0o377)).filter(|(_, digits)| *digits > 0).map(|(code, _)| code),
            'x' if self.eat("{") => {
                u32::from_str_radix(&self.until('}').ok()?, 16).ok().filter(|code| *code <= 0x10_ffff)
            }
            'x' => self.hex_digits(2),
            'u' => {
                let (high, after) = (self.hex_digits(4)?, self.at);
                if (0xd800..0xdc00).contains(&high)
                    && self.eat(r"\u")
                    && let Some(low @ 0xdc00..0xe000) = self.hex_digits(4)
                {
                    return Some(0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00));
                }
                self.at = after;
                Some(high)
            }
            _ => (!letter.is_ascii_alphanumeric()).then_some(letter as u32),
        }
    }

    fn hex_digits(&mut self, count: usize) -> Option<u32> {
        let (code, digits) = self.number(16, count, u32::MAX);
        (digits == count).then_some(code)
    }
}
