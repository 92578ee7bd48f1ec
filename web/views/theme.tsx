import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { Icon } from '../components/icon.tsx';

const THEME_STORAGE_KEY = 'noderoll.theme';
const THEMES = ['system', 'light', 'dark'];
const root = document.documentElement;

root.dataset.theme = localStorage.getItem(THEME_STORAGE_KEY) ?? 'system';

export function ThemeButton(): VNode {
  const [theme, setTheme] = useState(root.dataset.theme ?? 'system');
  const nextTheme = THEMES[THEMES.indexOf(theme) + 1] ?? 'system';
  const cycleTheme = (): void => {
    root.dataset.theme = nextTheme;
    localStorage.setItem(THEME_STORAGE_KEY, nextTheme);
    setTheme(nextTheme);
  };
  const label = `Theme: ${theme}. Switch to ${nextTheme}`;
  return (
    <button type="button" class="icon-button" aria-label={label} title={label} onClick={cycleTheme}>
      <Icon name="theme" />
    </button>
  );
}
