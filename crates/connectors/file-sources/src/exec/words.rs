//! The words of a shell command that is nothing but words.

use std::path::Path;

/// Shells that agree on quoting, by their file names.
const SHELLS: [&str; 6] = ["ash", "bash", "dash", "ksh", "sh", "zsh"];

/// Whether the value of the key `shell` does nothing but run a command as `sh -c` does. A login shell does
/// more: its profile may print lines or change the folder.
pub(super) fn is_plain_shell(shell: &[String]) -> bool {
    let is_named = |program: &str, name: &str| Path::new(program).ends_with(name);
    let is_shell = |program: &str| SHELLS.iter().any(|name| is_named(program, name));
    match shell {
        [program, flag] => is_shell(program) && flag == "-c",
        [env, program, flag] => is_named(env, "env") && is_shell(program) && flag == "-c",
        _ => false,
    }
}

/// Splits a command as the shell would, or gives `None` if the shell would do more than remove quotes and
/// put `home` in place of `~/`.
pub(super) fn of_shell_command(command: &str, home: Option<&str>) -> Option<Vec<String>> {
    let (mut words, mut word) = (Vec::new(), None::<String>);
    let mut characters = command.chars().peekable();
    while let Some(character) = characters.next() {
        if matches!(character, ' ' | '\t') {
            words.extend(word.take());
            continue;
        }
        let is_first = word.is_none();
        let word = word.get_or_insert_default();
        match character {
            '\'' | '"' => loop {
                match characters.next()? {
                    quote if quote == character => break,
                    '$' | '`' | '\\' if character == '"' => return None,
                    quoted => word.push(quoted),
                }
            },
            '\\' => word.push(characters.next().filter(|escaped| *escaped != '\n')?),
            '~' if is_first && characters.peek() == Some(&'/') => word.push_str(home?),
            // These have a meaning only at the start of a word, `=` in zsh.
            '~' | '#' | '=' if is_first => return None,
            plain if plain.is_alphanumeric() || !plain.is_ascii() || "/._-+=:,@%~#".contains(plain) => {
                word.push(plain)
            }
            _ => return None,
        }
    }
    words.extend(word);
    Some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_are_removed_as_the_shell_removes_them() {
        let words =
            of_shell_command(r#" a	'b "$c' "d 'e"f\ g '' ~/h '~/i' 日志#1~ --j=k "#, Some("/home/me"));
        assert_eq!(words.unwrap(), ["a", "b \"$c", "d 'ef g", "", "/home/me/h", "~/i", "日志#1~", "--j=k"]);
    }

    #[test]
    fn whatever_the_shell_would_act_on_is_left_to_it() {
        let commands = [
            "a | b", "a;b", "a &", "a >b", "a 2>&1", "$a", "\"$a\"", "`a`", "a*", "a?", "[ab]", "{a,b}",
            "(a)", "'a", "a\\", "a\nb", "a #b", "~me/a", "~/a",
        ];
        for command in commands {
            assert_eq!(of_shell_command(command, None), None, "{command}");
        }
    }
}
