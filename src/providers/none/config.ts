import { z } from 'zod';
import { selector } from '../../spec/values.ts';

export const noneConfig = z
  .strictObject({
    type: z.literal('none'),
    to: selector.describe('The destination nodes.'),
  })
  .describe('Moves pods onto nodes that exist already. The old nodes end empty and cordoned, for you to remove.');

export type NoneConfig = z.output<typeof noneConfig>;
