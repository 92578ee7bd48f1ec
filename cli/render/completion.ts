import type { Command, Option } from 'commander';

const quoteText = (text: string): string => `'${text.replaceAll("'", `'\\''`)}'`;
const getFlags = ({ short, long }: Option): string[] => [short, long].filter((flag) => flag !== undefined);
const getOptions = (command: Command): Option[] => command.createHelp().visibleOptions(command);
const getChoices = (command: Command): string[] =>
  command.registeredArguments.flatMap((argument) => argument.argChoices ?? []);
const takesPath = ({ flags }: Option): boolean => /<(?:file|path|dir\w*)>/i.test(flags);

function renderBashScript(commands: readonly Command[]): string {
  const cases = commands.flatMap((command) => [
    ...getOptions(command)
      .filter(({ required }) => required)
      .map((option) => {
        const pattern = getFlags(option).map((flag) => `${command.name()}:${flag}`);
        return `    ${pattern.join('|')}) words=${quoteText(option.argChoices?.join(' ') ?? '')} ;;`;
      }),
    `    ${command.name()}:*) words=${quoteText([...getChoices(command), ...getOptions(command).flatMap(getFlags)].join(' '))} ;;`,
  ]);
  return `_noderoll() {
  local words=
  case "\${COMP_WORDS[1]}:\${COMP_WORDS[COMP_CWORD-1]}" in
${cases.join('\n')}
  esac
  [ "$COMP_CWORD" -eq 1 ] && words=${quoteText(commands.map((command) => command.name()).join(' '))}
  COMPREPLY=($(compgen -W "$words" -- "\${COMP_WORDS[COMP_CWORD]}"))
}
complete -o default -F _noderoll noderoll
`;
}

function renderZshScript(commands: readonly Command[]): string {
  const getOptionSpecs = (option: Option): string[] => {
    const action = option.argChoices ? `(${option.argChoices.join(' ')})` : takesPath(option) ? '_files' : ' ';
    const description = option.description.replace(/[[\]:]/g, '\\$&');
    return getFlags(option).map((flag) => `${flag}[${description}]${option.required ? `:value:${action}` : ''}`);
  };
  const cases = commands.map((command) => {
    const specs = [...getOptions(command).flatMap(getOptionSpecs), `*:argument:(${getChoices(command).join(' ')})`];
    return `    ${command.name()}) _arguments ${specs.map(quoteText).join(' ')} ;;`;
  });
  return `#compdef noderoll
_noderoll() {
  if (( CURRENT == 2 )); then
    local -a names=(${commands.map((command) => quoteText(`${command.name()}:${command.summary()}`)).join(' ')})
    _describe command names
    return
  fi
  shift words
  (( CURRENT-- ))
  case $words[1] in
${cases.join('\n')}
  esac
}
if [[ $funcstack[1] == _noderoll ]]; then _noderoll; else compdef _noderoll noderoll; fi
`;
}

function renderFishScript(commands: readonly Command[]): string {
  const lines = commands.flatMap((command) => {
    const condition = `-n '__fish_seen_subcommand_from ${command.name()}'`;
    const options = getOptions(command).map((option) => {
      const flags = getFlags(option).map((flag) => flag.replace(/^--?/, (dashes) => (dashes === '-' ? '-s ' : '-l ')));
      const value = takesPath(option) ? '-rF' : `-xa ${quoteText(option.argChoices?.join(' ') ?? '')}`;
      return [condition, ...flags, ...(option.required ? [value] : []), '-d', quoteText(option.description)].join(' ');
    });
    const choices = getChoices(command).map((choice) => `${condition} -a ${choice}`);
    return [`-n __fish_use_subcommand -a ${command.name()} -d ${quoteText(command.summary())}`, ...choices, ...options];
  });
  return ['-f', ...lines].map((line) => `complete -c noderoll ${line}\n`).join('');
}

/** Completion script generators, keyed by shell. */
export const SCRIPTS = { bash: renderBashScript, zsh: renderZshScript, fish: renderFishScript };
