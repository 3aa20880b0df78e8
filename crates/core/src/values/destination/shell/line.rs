//! Walks the syntax tree of a command line. The walk collects the simple commands, and notes whether the line does
//! anything else, such as writing to a file or assigning a variable.

use std::path::PathBuf;

use brush_parser::ast::{
    Command, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound, CompoundList, IoFileRedirectKind as Flow,
    IoFileRedirectTarget as Target, IoHereDocument, IoRedirect, Pipeline, PipelineOperator, RedirectList,
    SimpleCommand,
};

use super::folders::FolderTracker;
use super::word::ShellWord;
use super::{quotation, syntax, wrappers};

/// The deepest nesting of command lines, such as `sh -c` inside `$(...)`, that is parsed.
const MAX_LINES_DEEP: usize = 4;
/// The largest number of nested command lines that are parsed for one line.
const MAX_INNER_LINES: usize = 64;
/// The shell's built-in commands that assign variables.
const DECLARATIONS: [&str; 5] = ["declare", "export", "local", "readonly", "typeset"];

/// A shell command line, reduced to the commands that it could run.
#[derive(Debug)]
pub(crate) struct CommandLine {
    /// The words of each simple command.
    pub(super) commands: Vec<Vec<ShellWord>>,
    /// Whether the line runs `commands` and does nothing else. Only a plain line can match a list that permits.
    pub(super) is_plain: bool,
    /// Whether the parser understood the whole line.
    pub(super) is_parsed: bool,
    /// Further commands that only a list that forbids examines. They are the commands of nested lines, and copies of
    /// commands with their redirected files and assignments appended as words.
    extra_commands: Vec<Vec<ShellWord>>,
    /// Runs of words from text that was not parsed. A command could start at any of these words.
    loose_words: Vec<Vec<ShellWord>>,
    /// The folders that the line's `cd` commands could lead to.
    folders: FolderTracker,
}

impl CommandLine {
    /// Parses a command line. This never fails: a line that cannot be parsed is marked as neither parsed nor plain.
    pub fn read(text: &str) -> Self {
        let lifted = quotation::extract(text)
            .map(|(line, quoted)| CommandLineWalker::over(&line, Some(ShellWord::literal(quoted))));
        let mut line =
            lifted.filter(|walk| walk.quotation.is_none()).unwrap_or_else(|| CommandLineWalker::over(text, None)).line;
        // Shells disagree about a backslash at the end of the text, which Bash treats as a word or a command. A line
        // with such a backslash or with a control character is not plain.
        let is_odd =
            text.ends_with('\\') || text.contains(|next: char| next.is_control() && !matches!(next, '\n' | '\t'));
        line.is_plain &= !is_odd && line.is_parsed && !line.commands.is_empty();
        line
    }

    /// Returns each folder that a `cd` in the line could lead to. A relative path starts from the folder in which the
    /// line starts. Returns `None` if the folders cannot be known without running the line.
    pub fn folders(&self) -> Option<&[PathBuf]> {
        self.folders.entered().filter(|_| self.is_parsed)
    }

    /// Returns the words of each simple command in the line and in the lines nested in it, without their quotes.
    pub fn simple_commands(&self) -> Vec<Vec<String>> {
        let commands = self.commands.iter().chain(&self.extra_commands).chain(&self.loose_words);
        commands.map(|words| words.iter().map(|word| word.text.clone()).collect()).collect()
    }

    /// Returns everything in the line that could be a command, including the commands that a wrapper such as `sudo`
    /// runs.
    pub(super) fn candidates(&self) -> impl Iterator<Item = CandidateCommand<'_>> {
        let commands = || self.commands.iter().chain(&self.extra_commands).map(Vec::as_slice);
        let loose = commands().filter_map(wrappers::wrapped).chain(self.loose_words.iter().map(Vec::as_slice));
        let exact = commands().map(|words| CandidateCommand { words, starts_anywhere: false });
        exact.chain(loose.map(|words| CandidateCommand { words, starts_anywhere: true }))
    }
}

/// Words that could be a command, for a list that forbids to examine.
#[derive(Clone, Copy)]
pub(super) struct CandidateCommand<'a> {
    pub words: &'a [ShellWord],
    /// Whether the command could start at any of the words, and not only at the first.
    pub starts_anywhere: bool,
}

/// The state of a walk over the syntax tree of one command line.
struct CommandLineWalker {
    line: CommandLine,
    /// The nesting depth of the line that is being walked. The outermost line has depth 0.
    depth: usize,
    /// The number of nested lines that have been found so far.
    inner_lines: usize,
    /// The text of a quoted here-document that was replaced by a placeholder before parsing. It is taken when the walk
    /// reaches the placeholder.
    quotation: Option<ShellWord>,
}

impl CommandLineWalker {
    fn over(text: &str, quotation: Option<ShellWord>) -> Self {
        let (commands, others, loose) = Default::default();
        let line = CommandLine {
            commands,
            is_plain: true,
            is_parsed: true,
            extra_commands: others,
            loose_words: loose,
            folders: FolderTracker::new(),
        };
        let mut walk = Self { line, depth: 0, inner_lines: 0, quotation };
        if !walk.program(text) {
            // A shell still runs the lines that come before a syntax error, so the text is scanned for commands.
            walk.scan_unparsed(text);
            walk.line.is_parsed = false;
        }
        walk
    }

    /// Parses and walks `text`, and returns whether it could be parsed.
    fn program(&mut self, text: &str) -> bool {
        let program = syntax::parse(text);
        program.iter().flat_map(|program| &program.complete_commands).for_each(|list| self.list(list));
        program.is_some()
    }

    /// Walks a nested command line, such as a substitution or the argument of `sh -c`. Its commands are examined only
    /// by a list that forbids, and it does not affect whether the outer line is plain.
    fn nested_line(&mut self, text: &str) {
        let is_plain = self.line.is_plain;
        self.inner_lines += 1;
        self.depth += 1;
        if self.depth > MAX_LINES_DEEP || self.inner_lines > MAX_INNER_LINES || !self.program(text) {
            self.scan_unparsed(text);
        }
        self.depth -= 1;
        self.line.is_plain = is_plain;
    }

    /// Splits text that was not parsed into possible commands, ignoring its quotes.
    fn scan_unparsed(&mut self, text: &str) {
        let text = text.replace("\\\n", "").replace(['\'', '"', '\\'], "");
        let commands = text.split([';', '&', '|', '(', ')', '`', '\n']);
        let words = commands.map(|command| Vec::from_iter(command.split_whitespace().map(ShellWord::literal)));
        self.line.loose_words.extend(words.filter(|words| !words.is_empty()));
    }

    fn list(&mut self, list: &CompoundList) {
        for item in &list.0 {
            // A `cd` is known to have succeeded only for the commands that follow it in a chain of `&&`.
            let start = self.line.folders.mark();
            for (operator, pipeline) in &item.0 {
                if matches!(operator, PipelineOperator::Or) {
                    self.line.folders.may_have_failed_since(&start);
                    self.pipeline(pipeline);
                    self.line.folders.may_have_failed_since(&start);
                } else {
                    self.pipeline(pipeline);
                }
            }
            self.line.folders.may_have_failed_since(&start);
        }
    }

    fn pipeline(&mut self, pipeline: &Pipeline) {
        let start = self.line.folders.mark();
        for command in &pipeline.seq {
            self.command(command);
            if pipeline.bang || pipeline.seq.len() > 1 {
                self.line.folders.may_have_failed_since(&start);
            }
        }
    }

    fn command(&mut self, command: &Command) {
        match command {
            Command::Simple(simple) => self.simple(simple),
            Command::Compound(compound, redirects) => self.compound(compound, redirects.as_ref()),
            Command::Function(function) => {
                self.line.is_plain = false;
                let start = self.line.folders.mark();
                self.compound(&function.body.0, function.body.1.as_ref());
                self.line.folders.may_repeat_since(&start);
            }
            Command::ExtendedTest(..) => self.evaluated(&command.to_string()),
        }
    }

    fn compound(&mut self, compound: &Compound, redirects: Option<&RedirectList>) {
        let start = self.line.folders.mark();
        match compound {
            Compound::BraceGroup(group) => self.list(&group.list),
            Compound::Subshell(subshell) => self.list(&subshell.list),
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                self.list(&clause.0);
                self.list(&clause.1.list);
                self.line.folders.may_repeat_since(&start);
            }
            Compound::IfClause(clause) => {
                let elses = clause.elses.iter().flatten().flat_map(|it| it.condition.iter().chain([&it.body]));
                [&clause.condition, &clause.then].into_iter().chain(elses).for_each(|list| self.list(list));
            }
            Compound::CaseClause(clause) => {
                self.line.is_plain = false;
                let patterns = clause.cases.iter().flat_map(|case| &case.patterns);
                patterns.chain([&clause.value]).for_each(|word| drop(self.word(&word.value)));
                clause.cases.iter().flat_map(|case| &case.cmd).for_each(|list| self.list(list));
            }
            // A `for` loop is not plain, because it assigns to its variable, which could be `PATH`.
            Compound::ForClause(clause) => {
                self.line.is_plain = false;
                clause.values.iter().flatten().for_each(|word| drop(self.word(&word.value)));
                self.list(&clause.body.list);
                self.line.folders.may_repeat_since(&start);
            }
            Compound::Coprocess(coprocess) => {
                self.line.is_plain = false;
                self.command(&coprocess.body);
            }
            Compound::Arithmetic(_) | Compound::ArithmeticForClause(_) => self.evaluated(&compound.to_string()),
        }
        let mut redirections = Redirections::default();
        redirects.iter().flat_map(|list| &list.0).for_each(|redirect| self.redirect(redirect, &mut redirections));
        self.note_files(&[ShellWord::literal(":")], redirections.files);
    }

    /// Handles an arithmetic expression or a `[[` test. The shell evaluates even their quoted operands, which could run
    /// a command. A line that contains either is therefore never treated as a plain list of commands.
    fn evaluated(&mut self, text: &str) {
        self.line.is_plain = false;
        self.scan_unparsed(text);
    }

    fn simple(&mut self, command: &SimpleCommand) {
        let (mut words, mut redirections) = (Vec::new(), Redirections::default());
        let mut assigned = Vec::new();
        command.prefix.iter().flat_map(|it| &it.0).for_each(|item| self.item(item, &mut assigned, &mut redirections));
        words.extend(command.word_or_name.as_ref().map(|name| self.word(&name.value)));
        command.suffix.iter().flat_map(|it| &it.0).for_each(|item| self.item(item, &mut words, &mut redirections));

        let is_a_program = words.first().is_some_and(|name| !DECLARATIONS.contains(&name.text.as_str()));
        self.line.is_plain &= is_a_program && assigned.is_empty();
        if let Some(arguments) = wrappers::scripts(&words) {
            let scripts = arguments.iter().map(|word| &word.text).chain(&redirections.input);
            scripts.filter(|script| !script.starts_with('-')).for_each(|script| self.nested_line(script));
        }
        self.line.folders.follow(&words);
        let unnamed = [ShellWord::literal(":")];
        self.note_files(if words.is_empty() { &unnamed } else { &words }, [redirections.files, assigned].concat());
        if self.depth == 0 { &mut self.line.commands } else { &mut self.line.extra_commands }.push(words);
    }

    /// Records a copy of `command` with `files` appended, so that a list that forbids also sees those files.
    fn note_files(&mut self, command: &[ShellWord], files: Vec<ShellWord>) {
        if !files.is_empty() {
            self.line.extra_commands.push([command, &files].concat());
        }
    }

    fn item(&mut self, item: &Item, words: &mut Vec<ShellWord>, redirections: &mut Redirections) {
        match item {
            Item::Word(word) | Item::AssignmentWord(_, word) => words.push(self.word(&word.value)),
            Item::IoRedirect(redirect) => self.redirect(redirect, redirections),
            Item::ProcessSubstitution(_, subshell) => {
                self.line.is_plain = false;
                self.list(&subshell.list);
            }
        }
    }

    fn redirect(&mut self, redirect: &IoRedirect, redirections: &mut Redirections) {
        let (flow, target) = match redirect {
            IoRedirect::File(_, flow, Target::Filename(target) | Target::Duplicate(target)) => (flow, target),
            IoRedirect::OutputAndError(target, _) => (&Flow::Write, target),
            IoRedirect::File(_, _, Target::Fd(_)) => return,
            IoRedirect::File(_, _, Target::ProcessSubstitution(_, subshell)) => {
                self.line.is_plain = false;
                return self.list(&subshell.list);
            }
            IoRedirect::HereString(_, word) => return redirections.input.push(self.word(&word.value).text),
            IoRedirect::HereDocument(_, document) => return redirections.input.push(self.here_document(document)),
        };
        let target = self.word(&target.value);
        let is_nowhere = target.is_literal_and(|name| match flow {
            Flow::DuplicateInput | Flow::DuplicateOutput => matches!(name, "0" | "1" | "2" | "-"),
            _ => name == "/dev/null",
        });
        if !is_nowhere {
            // Only reading from a file is plain. `/dev/` is excluded, because Bash opens a network connection for
            // `/dev/tcp/HOST/PORT`.
            self.line.is_plain &=
                matches!(flow, Flow::Read) && target.is_literal_and(|name| !name.starts_with("/dev/"));
            redirections.files.push(target);
        }
    }

    /// Examines a here-document, and returns its body.
    fn here_document(&mut self, document: &IoHereDocument) -> String {
        let (delimiter, body) = (&document.here_end.value, &document.doc.value);
        // The delimiter must be a simple name. With any other delimiter, the parser and a shell may disagree about
        // where the document ends.
        let unquoted = ['\'', '"'].into_iter().find_map(|quote| delimiter.strip_prefix(quote)?.strip_suffix(quote));
        let name = unquoted.or(delimiter.strip_prefix('\\')).unwrap_or(delimiter);
        self.line.is_plain &= !name.is_empty() && name.chars().all(|next| next.is_ascii_alphanumeric() || next == '_');
        if document.requires_expansion && body.contains(['$', '`', '\\']) {
            self.line.is_plain = false;
            self.substitutions(body);
        }
        body.clone()
    }

    fn word(&mut self, raw: &str) -> ShellWord {
        if let Some(quoted) = self.quotation.take_if(|_| raw == quotation::PLACEHOLDER && self.depth == 0) {
            return quoted;
        }
        let (word, substitutions) = ShellWord::read(raw);
        self.line.is_plain &= word.is_plain;
        if let Some(text) = substitutions {
            self.substitutions(text);
        }
        word
    }

    /// Walks the command substitutions in `text`. Everything from the first `$(` to the last `)` is treated as one
    /// substitution. If there are really several, that text does not parse and is scanned as unparsed text.
    fn substitutions(&mut self, text: &str) {
        let (before, rest) = text.split_once("$(").unwrap_or((text, ""));
        let (inside, after) = rest.rsplit_once(')').unwrap_or((rest, ""));
        let backquoted = [before, after].into_iter().flat_map(|part| part.split('`').skip(1).step_by(2));
        backquoted.chain([inside]).filter(|line| !line.is_empty()).for_each(|line| self.nested_line(line));
    }
}

/// The files that a command's redirections name, and the text that its here-documents and here-strings supply.
#[derive(Default)]
struct Redirections {
    files: Vec<ShellWord>,
    input: Vec<String>,
}
